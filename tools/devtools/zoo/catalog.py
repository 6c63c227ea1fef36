"""What is in the zoo. Each source is a module of `exports`, which makes its entries."""

from __future__ import annotations

from typing import NamedTuple


class Entry(NamedTuple):
    source: str
    architecture: str
    variant: str

    @property
    def name(self) -> str:
        return f"{self.architecture}.{self.variant}"


def _entries(source: str, **architectures: str) -> list[Entry]:
    return [
        Entry(source, architecture, variant)
        for variant, names in architectures.items()
        for architecture in names.split()
    ]


ENTRIES = [
    *_entries(
        "transformers_models",
        script="""
            albert bert convbert deberta distilbert electra ernie flaubert layoutlm megatron-bert
            mpnet nystromformer roformer xlm-roberta
            codegen ctrl gpt_neo gptj xglm
            marian mt5 pegasus
            beit bit convnext convnextv2 data2vec-vision deit efficientnet glpn mobilenet_v1
            mobilenet_v2 poolformer pvt regnet resnet swiftformer swinv2 vit
            clip_vision_model yolos detr
            wav2vec2 wav2vec2-conformer sew data2vec-audio speech_to_text
            audio-spectrogram-transformer
            rwkv cvt funnel blenderbot unispeech
        """,
        dynamo="""
            bert modernbert roberta deberta-v2 fnet
            biogpt falcon gemma gemma2 glm gpt2 gpt_bigcode granite llama mistral olmo opt
            persimmon phi qwen2 stablelm smollm3
            t5 m2m_100
            convnext dinov2 resnet mobilevitv2 segformer siglip_vision_model swin
            conditional_detr
            wav2vec2 whisper
            nemotron ijepa mamba
        """,
        opset23="gpt2 vit",
    ),
    *_entries(
        "optimum_models",
        optimum="bloom gpt2 gpt_neox llama mpt phi3 marian t5 whisper distilbert mobilevit hubert",
    ),
    *_entries(
        "model_builder",
        builder_fp32="llama gemma2 phi",
        builder_int4="mistral qwen2 qwen3 granite",
    ),
    *_entries(
        "ort_tools",
        fused="bert distilbert vit",
        float16="bert resnet",
        dynamic_int8="albert lstm_tagger",
        qdq="resnet",
        qoperator="mobilenet_v2",
        nbits="electra",
    ),
    *_entries(
        "torch_modules",
        script="yolo yolo_nms roi_head lstm_tagger gru_ctc unet espcn spatial_transformer vocoder",
        dynamo="yolo unet dlrm vocoder",
    ),
    *_entries(
        "diffusion",
        script="conditional_unet vae_decoder",
        dynamo="conditional_unet vae_encoder dit",
    ),
    *_entries(
        "detectors",
        script="fasterrcnn maskrcnn keypointrcnn retinanet fcos ssd lraspp shufflenet squeezenet",
    ),
    *_entries(
        "generation",
        script="greedy_decoder beam_decoder transducer length_regulator overlap_add",
        dynamo="spectral_mask",
    ),
    *_entries(
        "keras_models",
        tf2onnx="""
            mobilenet_v3 separable_unet bilstm gru text_cnn attention
            conv_lstm masked_rnn video_cnn densenet
        """,
    ),
    *_entries(
        "jax_models", jax2onnx="mixer scan_rnn fixed_point message_passing jax_cnn routed_mlp"
    ),
    *_entries("pretrained", nbits="flan-t5-small", dynamic_int8="whisper-tiny"),
    *_entries(
        "classical",
        skl2onnx="""
            random_forest extra_trees gradient_boosting logistic_pipeline svc mlp kmeans naive_bayes
            knn gaussian_mixture
        """,
        onnxmltools="xgboost lightgbm",
    ),
    *_entries("published", published="silero_vad magika ppocr_det ppocr_cls ppocr_rec"),
]
