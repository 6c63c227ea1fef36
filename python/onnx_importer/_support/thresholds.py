"""Every threshold and limit. docs/inputs.md gives the ones that users can meet."""

# A tensor of at most this size is "small": it is read into the graph.
SMALL_TENSOR_BYTES = 4 << 10
# Integer vectors are shapes, axes and split sizes, whose values inference must see.
SMALL_INDEX_VECTOR_BYTES = 64 << 10
# Once the graph holds this much, it takes only the small tensors that are tiny or may be shapes.
RESIDENT_BYTES = 16 << 20
TINY_TENSOR_BYTES = 128
SHAPE_BYTES = 1 << 10
# From this size on, a weight is a torch.vtensor.literal.
LITERAL_BYTES = 1 << 20
# Weights move through memory in pieces of this size, which fit the CPU's cache.
CHUNK_BYTES = 256 << 10

# Protobuf parses 100 levels of messages, and each subgraph takes three.
MAX_SUBGRAPH_DEPTH = 30
MAX_CALL_DEPTH = 100
MAX_INLINED_NODES = 2_000_000
MAX_INLINED_BYTES = 512 << 20
MAX_DENSIFIED_BYTES = 4 << 30
MAX_FOLDED_ELEMENTS = 4096
MAX_RANK = 64  # numpy's

# The nodes that rewrites may make. The largest real ones make about 200 for one.
BASE_WORK = 40_000
WORK_PER_NODE = 300
OWN_WORK = 600  # for the rewrites of each node, whatever the others have used
WORK_PER_FOLD = 5  # onnx's evaluator takes as long as that many new nodes
