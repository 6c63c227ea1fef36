"""The operators by name, so that mypy catches a misspelt one. A test compares them with onnx's."""

from __future__ import annotations

from enum import Enum
from typing import TypeAlias

from onnx_importer._ir.nodes import Operator
from onnx_importer._ir.proto.schemas import MICROSOFT, ML

op = Enum(
    "op",
    """Abs Acos Acosh Add AffineGrid And ArgMax ArgMin Asin Asinh Atan Atanh Attention AveragePool
    BatchNormalization Bernoulli BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor
    BlackmanWindow Cast CastLike CausalConvWithState Ceil Celu CenterCropPad Clip Col2Im Compress
    Concat ConcatFromSequence Constant ConstantOfShape Conv ConvInteger ConvTranspose Cos Cosh
    CumProd CumSum DFT DeformConv DepthToSpace DequantizeLinear DequantizePacked Det Div Dropout
    DynamicQuantizeLinear Einsum Elu Equal Erf Exp Expand Expm1 EyeLike Flatten Floor GRU Gather
    GatherElements GatherND GeGLU Gelu Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater
    GreaterOrEqual GridSample GroupNormalization GroupedMatMul HammingWindow HannWindow HardSigmoid
    HardSwish Hardmax Identity If ImageDecoder InstanceNormalization IsInf IsNaN LRN LSTM
    LayerNormalization LeakyRelu Less LessOrEqual LinearAttention Log Log1p LogCumSumExp LogSoftmax
    Loop LpNormalization LpPool MatMul MatMulInteger Max MaxPool MaxRoiPool MaxUnpool Mean
    MeanVarianceNormalization MelWeightMatrix Min Mish Mod Mul Multinomial Neg
    NegativeLogLikelihoodLoss NonMaxSuppression NonZero Not OneHot Optional OptionalGetElement
    OptionalHasElement Or PRelu Pack Pad Pow QLinearConv QLinearMatMul QuantizeLinear
    RMSNormalization RNN RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range
    Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare RegexFullMatch Relu Reshape Resize ReverseSequence RoiAlign
    RotaryEmbedding Round STFT Scan Scatter ScatterElements ScatterND Selu SequenceAt
    SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap Shape
    Shrink Sigmoid Sign Sin Sinh Size Slice Softmax SoftmaxCrossEntropyLoss Softplus Softsign
    SpaceToDepth Split SplitToSequence Sqrt Squeeze StringConcat StringNormalizer StringSplit Sub
    Sum SwiGLU Swish Tan Tanh TensorScatter TfIdfVectorizer ThresholdedRelu Tile TopK Transpose
    Trilu Unique Unpack Unsqueeze Upsample Where Xor""",
)
ml = Enum(
    "ml",
    """ArrayFeatureExtractor Binarizer CastMap CategoryMapper DictVectorizer FeatureVectorizer
    Imputer LabelEncoder LinearClassifier LinearRegressor Normalizer OneHotEncoder SVMClassifier
    SVMRegressor Scaler TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor ZipMap""",
)
ms = Enum(
    "ms",
    """Affine Attention BiasAdd BiasGelu BiasSplitGelu CDist CausalConvWithState Crop CropAndResize
    DequantizeLinear DynamicQuantizeLSTM DynamicQuantizeMatMul DynamicSlice EmbedLayerNormalization
    ExpandDims FastGelu FusedConv FusedGemm FusedMatMul GatedAdd GatedDeltaNet GatedRMSNorm
    GatherBlockQuantized GatherND Gelu GridSample GroupNorm GroupQueryAttention ImageScaler Inverse
    LayerNormalization LinearAttention LinearAttentionGate MRotaryEmbedding MatMulBnb4
    MatMulInteger16 MatMulIntegerToFloat MatMulNBits MeanVarianceNormalization MemcpyFromHost
    MemcpyToHost MoE MultiHeadAttention NhwcMaxPool Pad ParametricSoftplus QAttention
    QEmbedLayerNormalization QGemm QLinearAdd QLinearAveragePool QLinearConcat QLinearConv
    QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul QLinearReduceMean QLinearSigmoid
    QLinearSoftmax QLinearWhere QMoE QuantizeLinear QuickGelu Range RotaryEmbedding Scale ScaledSiLU
    ScaledTanh SimplifiedLayerNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization
    ThresholdedRelu TransposeMatMul Trilu UnfoldTensor Unique""",
)
_DOMAINS: dict[type[Enum], str] = {op: "", ml: ML, ms: MICROSOFT}
# As text, an operator follows its domain: "com.example.Swish".
OperatorName: TypeAlias = op | ml | ms | str
KNOWN_OPERATORS = [(domain, item.name) for kind, domain in _DOMAINS.items() for item in kind]


def as_operator(name: OperatorName) -> Operator:
    if isinstance(name, str):
        domain, _, op_type = name.rpartition(".")
        return domain, op_type
    return _DOMAINS[type(name)], name.name
