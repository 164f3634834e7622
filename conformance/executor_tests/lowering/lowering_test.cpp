#include "executors/plan/lower/lowering.h"

#include <gmock/gmock.h>

#include <set>

#include "conformance/executor_tests/lowering/one_node.h"
#include "program/errors.h"

namespace lockstep::plan::lower {
namespace {

using testing::HasSubstr;

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream >> std::ws, line);) {
    while (line.ends_with('\\')) {
      std::string rest;
      std::getline(stream, rest);
      line.replace(line.size() - 1, 1, rest);
    }
    lines.push_back(line);
  }
  return lines;
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

// Gives each operand in turn other shapes. Each is computed or refused, and nothing else is thrown.
void expect_no_fault_on_other_shapes(const std::string& line) {
  for (std::size_t open = 0; (open = line.find('[', open + 1)) != std::string::npos;) {
    if (std::isdigit(line[open - 1]) == 0) continue;
    const std::size_t length = line.find(']', open) - open - 1;
    const std::string sizes = line.substr(open + 1, length);
    const std::string rest = sizes.substr(std::min(sizes.find(','), length));
    for (const std::string& other : {std::string(), "0" + rest, "7" + rest, "2," + sizes}) {
      const std::string changed = std::string(line).replace(open + 1, length, other);
      try {
        run_on_cpu(one_node_case(changed));
      } catch (const InputError&) {
      } catch (const std::exception& error) {
        ADD_FAILURE() << changed << ": " << error.what();
      }
    }
  }
}

// A line with `T[` is tried with every type that the operator's first operand can have.
void expect_agreement(const std::string& table) {
  for (const std::string& line : lines_of(table)) {
    expect_no_fault_on_other_shapes(replaced(line, " T[", " f32["));
    if (line.find(" T[") == std::string::npos) {
      EXPECT_EQ(disagreement_on(line), "") << line;
      continue;
    }
    const std::size_t opset = line.find("opset=");
    const OperatorSchema& schema = require_operator(
        line.substr(0, line.find(' ')),
        opset == std::string::npos ? kNewestOpset : std::stoi(line.substr(opset + 6)));
    for (const DType dtype : kAllDTypes) {
      if (!schema.inputs[0].types.contains(dtype)) continue;
      const std::string typed = replaced(line, " T[", fmt::format(" {}[", name_of(dtype)));
      EXPECT_EQ(disagreement_on(typed), "") << typed;
    }
  }
}

void expect_agreement_of_each(const std::string& operators, const std::string& table) {
  std::istringstream names(operators);
  for (std::string name; names >> name;) expect_agreement(replaced(table, "OP", name));
}

TEST(Lowering, UnaryOperatorsOnEveryTypeAndSpecialValues) {
  expect_agreement_of_each(
      "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid "
      "HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign "
      "Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu",
      R"(OP T[19]
         OP f32[10]=[0,-0.0,"inf","-inf","nan",1e-20,-70,100,0.5,-1])");
}

TEST(Lowering, BinaryOperatorsOnEveryType) {
  expect_agreement_of_each(
      "Add Sub Mul Max Min Sum Mean Equal Less LessOrEqual Greater GreaterOrEqual PRelu And Or Xor "
      "BitwiseAnd BitwiseOr BitwiseXor",
      "OP T[2,3,5] T[3,1]");
  expect_agreement(R"(
    Div T[7] T[7]~1,5
    Mod T[9] T[9]~1,5 fmod=1
    Mod i8[8] i8[8]=[3,-3,4,-4,1,-1,7,-7]
    Pow T[9]~1,3 T[9]~0,4
    Pow f32[3]=[-1,-2,0.5] i64[3]=[16777217,3,-2]
    Pow i64[2]=[3,-2] i32[2]=[39,5]
    Pow i32[2]=[5,7] f32[]=1.5
    BitShift T[9] T[9]~0,7 direction=LEFT
    BitShift T[9] T[9]~0,7 direction=RIGHT
    BitwiseNot T[5]
    Clip T[9] T[]=1 T[]=2
    Clip f32[9] _ f32[]
    Clip f16[9] min=-0.3 max=0.7 opset=9
    Max f32[3]=["nan",1,"-inf"] f32[3]=[0,"nan","-inf"] f32[1]=-1
    Where bool[3,1] f32[4]=[-0.0,"nan",1,2] f32[]=-0.0
    Gelu T[9] approximate=tanh
    Shrink T[9] lambd=1.5 bias=1
    IsInf f32[3]=["inf","-inf",1] detect_positive=0
    BitCast f32[4] to=6
    CastLike T[5] f16[0]
    Cast T[5] to=9
    Dropout f32[4] f32[]=0.5 bool[]=false outputs=2)");
}

TEST(Lowering, Reductions) {
  expect_agreement_of_each(
      "ReduceSum ReduceProd ReduceMax ReduceMin ReduceMean ReduceL1 ReduceL2 ReduceSumSquare "
      "ReduceLogSum ReduceLogSumExp",
      R"(OP T[2,3,2]~1,1 i64[2]=[0,-1]
         OP f32[3,4,5]~0,2 i64[1]=[1] keepdims=0
         OP f64[3,4]~0,2 i64[0]=[] noop_with_empty_axes=1
         OP f16[3,4]~0,2 axes=[0] opset=11
         OP f32[]=2)");
  expect_agreement_of_each("ArgMax ArgMin", R"(
    OP T[3,17,2] axis=1
    OP i32[3,40] axis=-1 keepdims=0 select_last_index=1)");
  expect_agreement_of_each("Softmax LogSoftmax Hardmax", R"(
    OP T[3,5,2] axis=1
    OP f32[2,3,4] axis=1 opset=11
    OP f32[4]=[200,0,50,"-inf"])");
  expect_agreement_of_each("CumSum CumProd", R"(
    OP T[2,4,3] i32[]=1
    OP f32[2,4] i64[]=-1 exclusive=1 reverse=1)");
  expect_agreement(R"(
    ReduceLogSumExp f32[3,2]=["-inf","-inf","inf",1,1000,1000] i64[1]=[1]
    ReduceLogSumExp f32[2,0] i64[1]=[1]
    ReduceMax f32[2,0] i64[1]=[1]
    ReduceSum f32[2,3] i64[2]=[1,-1]
    NegativeLogLikelihoodLoss T[4,3,2] i64[4,2]~0,2 T[3]~1,2 ignore_index=1
    SoftmaxCrossEntropyLoss T[4,3] i32[4]=[0,-7,2,1] ignore_index=-7 reduction=none outputs=2)");
}

TEST(Lowering, Layout) {
  expect_agreement(R"(
    Concat T[2,1] T[2,0] T[2,3] T[2,1] T[2,2] T[2,1] axis=-1
    Split T[7,2] num_outputs=3 outputs=3
    Split f32[2,5] split=[0,5] axis=1 outputs=2 opset=11
    Reshape f32[2,3,4] i64[3]=[0,-1,2]
    Reshape f32[0,3] i64[2]=[3,0] allowzero=1
    Flatten f32[2,3] axis=2
    Squeeze f32[1,3,1]
    Unsqueeze f32[2,3] i64[2]=[-1,0]
    Transpose T[2,3,4]
    Expand f32[3,1] i64[3]=[2,1,4]
    Tile T[2,3] i64[2]=[2,3]
    Tile f32[2,3] i64[2]=[0,1]
    Shape f32[2,3,4] start=-2 end=9
    Size f32[2,0]
    Slice f32[3] i64[1]=[-9] i64[1]=[-99] i64[1]=[0] i64[1]=[-1]
    Slice f32[5] i64[1]=[4] i64[1]=[-9223372036854775808] _ i64[1]=[-9223372036854775808]
    Pad T[2,3] i64[4]=[1,-1,0,2] T[]
    Pad f32[2] pads=[1,2] value=1.5 opset=9
    CenterCropPad T[5,2] i64[2]=[2,5]
    DepthToSpace f32[1,8,2,3] blocksize=2 mode=CRD
    SpaceToDepth f32[1,2,4,6] blocksize=2
    Range T[]=7 T[]=-2 T[]=-3
    EyeLike T[3,4] k=1
    Trilu T[2,3,4] i64[]=-1 upper=0
    ConstantOfShape i64[2]=[2,0]
    Constant value_floats=[1.5,2])");
}

TEST(Lowering, IndexingAndSelection) {
  expect_agreement_of_each("ScatterElements", R"(
    OP T[3,4] i64[2,2]=[0,-1,1,2] T[2,2] axis=1
    OP T[3] i32[4]=[0,2,0,-3] T[4] reduction=max
    OP i8[3] i32[4]=[0,2,0,-3] i8[4]~-2,2 reduction=mul
    OP f16[3] i32[4]=[0,2,0,-3] f16[4] reduction=add)");
  expect_agreement(R"(
    Gather T[3,4,2] i32[2,2]~-4,3 axis=1
    TensorScatter f32[2,1,4,2] f32[2,1,2,2] i64[2]=[3,0] mode=circular
    OneHot i64[2,2]=[0,-1,5,2] i64[]=3 f32[2] axis=1
    ReverseSequence T[4,2,2] i64[2]=[3,1]
    NonZero T[2,3,4]
    NonZero f32[0,3]
    Compress T[3,4] bool[3] axis=1
    Compress f32[3,2] bool[5]
    TopK T[2,700] i64[1]=[700] outputs=2
    Gather T[5,3,40] i64[2,3]~-5,4
    Gather f32[3,4,1500] i32[5]~-4,3 axis=1
    GatherND T[4,3,9] i64[6,2]~0,2
    ScatterND T[4,3,9] i64[6,1]~0,3 T[6,3,9] reduction=max
    Softmax T[2,130,5]
    ArgMin T[200,16] axis=1
    TopK T[3,9,2] i64[1]=[4] axis=1 outputs=2
    TopK i32[30] i64[1]=[30] largest=0 outputs=2
    Unique T[4,6] outputs=4
    Unique i32[2,9,3]~0,1 axis=1 sorted=0 outputs=4
    Unique f32[0] outputs=4
    NonMaxSuppression f32[2,12,4] f32[2,3,12] i64[1]=[5] f32[1]=[0.1] f32[1]=[-1]
    NonMaxSuppression f32[1,9,4]~0.5,2 f32[1,1,9] i64[]=99 f32[]=0.3 center_point_box=1
    NonMaxSuppression f32[2,300,4] f32[2,2,300] i64[]=20 f32[]=0.4
    NonMaxSuppression f32[2,300,4] f32[2,2,300] i64[]=300 f32[]=0.4 f32[]=1
    NonMaxSuppression f32[1,300,4] f32[1,2,300] i64[]=200 f32[]=0.9
    NonMaxSuppression f32[1,2100,4] f32[1,1,2100] i64[]=2100 f32[]=0
    NonMaxSuppression f32[1,9,4] f32[1,1,9])");
}

TEST(Lowering, Products) {
  expect_agreement(R"(
    MatMul T[2,1,3,4] T[5,4,2]
    MatMul f32[4] f32[2,4,3]
    MatMul f32[2,3,4] f32[4]
    MatMul f32[4] f32[4]
    MatMul i32[32]~-2000000000,2000000000 i32[32]
    MatMul f32[3,0] f32[0,2]
    Gemm T[4,3] T[5,4] T[5] transA=1 transB=1 alpha=2 beta=3
    Einsum T[2,3] T[3,4] T[4,2] equation=ij,jk,kl->li
    Einsum f32[2,3,3] equation="...ii->...i"
    Einsum f32[2,1,3,4] f32[5,4,2] equation="...ij,...jA"
    Einsum f32[3,2] f32[4] equation=ij,k->ki
    Einsum f32[3,3] equation=ii
    Det T[2,3,3]
    Det f64[3,6,6]
    Det f32[2,2]=[0,1,0,2]
    Attention T[2,4,3,4] T[2,2,5,4] T[2,2,5,6] bool[5]=[true,false,true,true,false]
    Attention f32[1,2,8] f32[1,2,4] f32[1,2,4] f32[2,5] f32[1,1,3,4] f32[1,1,3,4] q_num_heads=2 \
        kv_num_heads=1 is_causal=1 qk_matmul_output_mode=3 outputs=4
    Attention f32[1,1,2,4] f32[1,1,3,4] f32[1,1,3,4] f32[2,1] softcap=2 is_causal=1
    RotaryEmbedding T[2,3,12] T[5,2] T[5,2] i64[2,3]~0,4 num_heads=2 rotary_embedding_dim=4
    RotaryEmbedding f32[1,2,3,4] f32[1,3,2] f32[1,3,2] interleaved=1)");
}

TEST(Lowering, Normalization) {
  expect_agreement(R"(
    LayerNormalization T[2,3,4] T[3,4] T[4] axis=1 outputs=3
    LayerNormalization f32[4]=[30000,30001,30002,30005] f32[4]
    RMSNormalization T[2,5] T[5]
    InstanceNormalization T[2,3,4] T[3] T[3]
    GroupNormalization T[2,4,3] T[4] T[4] num_groups=2
    BatchNormalization T[2,3,4] T[3] T[3] T[3] T[3]~1,2
    MeanVarianceNormalization T[2,3,2,2]
    LpNormalization T[3,4] p=1 axis=0
    LRN T[1,6,2,2] size=4 alpha=0.5
    LRN f32[1,2,2,2] size=9 beta=0.6)");
}

TEST(Lowering, Images) {
  expect_agreement(R"(
    Conv T[2,4,5,5] T[6,2,2,3] T[6] group=2 pads=[1,0,0,2]
    Conv T[1,3,8,8] T[3,1,6,6] group=3
    ConvTranspose T[1,2,3,3] T[2,3,3,3] T[3] strides=[2,2] auto_pad=SAME_LOWER
    ConvTranspose f32[1,1,3] f32[1,2,3] strides=[2] output_shape=[4]
    Col2Im T[2,12,20] i64[2]=[6,6] i64[2]=[2,3] pads=[1,0,0,0] dilations=[2,1]
    Col2Im f32[1,36,9] i64[2]=[8,8] i64[2]=[6,6]
    Col2Im f32[1,8,12] i64[2]=[3,4] i64[2]=[2,2] pads=[0,1,1,0]
    MaxPool T[2,2,4,5] kernel_shape=[2,3] pads=[1,1,1,1] storage_order=1 outputs=2
    MaxPool f32[1,1,9,9] kernel_shape=[6,6] strides=[3,3] outputs=2
    AveragePool T[1,2,5,5] kernel_shape=[3,3] pads=[1,1,1,1]
    LpPool T[1,2,5] kernel_shape=[3] p=3
    GlobalAveragePool T[2,3,4,5]
    GlobalMaxPool T[2,3,4]
    GlobalLpPool T[2,3,4]
    MaxUnpool f32[1,1,2] i64[1,1,2]=[1,2] kernel_shape=[2] strides=[2]
    Resize T[1,2,3] _ _ i64[3]=[1,5,4]
    Resize f16[3,4] f32[4]=[0.1,-0.2,0.9,1.3] _ i64[2]=[4,5] mode=linear extrapolation_value=7 \
        coordinate_transformation_mode=tf_crop_and_resize
    Resize f32[7,9] _ _ i64[2]=[4,4] mode=cubic keep_aspect_ratio_policy=not_larger
    Resize f32[8] f32[2]=[0.25,0.75] f32[1]=2 coordinate_transformation_mode=tf_crop_and_resize
    Upsample f32[1,1,2,3] f32[4]=[1,1,2,3] opset=9
    AffineGrid T[2,3,4] i64[5]=[2,1,2,3,4]
    GridSample f32[1,2,3,4,2] f32[1,2,2,2,3] padding_mode=reflection
    GridSample f32[2,2,3,4] f32[2,3,5,2] mode=cubic padding_mode=reflection align_corners=1
    GridSample f16[1,2,5] f32[1,7,1] mode=nearest padding_mode=border
    DeformConv T[1,4,4,4] T[2,2,2,2] T[1,16,3,3] T[2] T[1,8,3,3] group=2 offset_group=2
    RoiAlign f32[2,2,6,7] f32[2,4]=[0,0.5,5,4,-2,1,9,3.5] i64[2]=[1,0] output_height=2 \
        output_width=3
    MaxRoiPool T[2,2,6,7] T[3,5]=[1,0,1,9,8,0,-3,2.5,4,4,0,20,20,30,30] pooled_shape=[2,3] \
        spatial_scale=0.75
    RoiAlign f32[1,2,6,7] f32[1,4]=[1,1,5,4] i64[1]=[0] mode=max sampling_ratio=2 opset=10)");
}

TEST(Lowering, RecurrentLayers) {
  expect_agreement(R"(
    RNN T[5,2,3] T[1,4,3]~-1,1 T[1,4,4]~-0.5,0.5 T[1,8] hidden_size=4 outputs=2
    RNN f32[2,3,3] f32[2,4,3] f32[2,4,4] _ _ f32[2,2,4] hidden_size=4 direction=bidirectional \
        layout=1 activations=["LeakyRelu","HardSigmoid"] activation_alpha=[0.1,0.3] outputs=2
    GRU f32[6,2,3] f32[2,6,3] f32[2,6,2] f32[2,12] i32[2]=[6,3] f32[2,2,2] hidden_size=2 \
        direction=bidirectional outputs=2
    GRU f32[2,2,3] f32[1,6,3] f32[1,6,2] f32[1,12] hidden_size=2 linear_before_reset=1 clip=1.5
    LSTM f32[7,2,3] f32[1,8,3] f32[1,8,2] f32[1,16] i32[2]=[2,7] f32[1,2,2] f32[1,2,2] f32[1,6] \
        hidden_size=2 direction=reverse outputs=3
    LSTM f16[2,1,3] f16[1,8,3] f16[1,8,2] hidden_size=2 input_forget=1 outputs=3)");
}

TEST(Lowering, QuantizationAndSignals) {
  expect_agreement(R"(
    QuantizeLinear f32[2,3]~-99,99 f32[3]~0.2,1 i8[3]
    QuantizeLinear f32[2,5]~0,99 f32[2,3]~0.2,1 u16[2,3] block_size=2
    DequantizeLinear T[2,3] f16[2] axis=0
    DynamicQuantizeLinear f32[9] outputs=3
    MatMulInteger u8[3,4] i8[4,2] u8[3] i8[2]
    QLinearMatMul u8[3,4] f32[]=0.3 u8[] i8[4,2] f32[]=0.7 i8[] f32[]=0.11 i8[]
    ConvInteger u8[1,2,3,3] i8[2,2,2,2] u8[] i8[2] pads=[1,1,1,1]
    QLinearConv u8[1,2,3] f32[]=0.3 u8[] i8[2,2,2] f32[2]~0.1,1 i8[2] f32[]=0.11 u8[] i32[2]
    DFT T[2,6,1]
    DFT f32[2,5,3,2] i64[]=7 i64[]=1 inverse=1
    DFT f32[1,5,2] inverse=1 onesided=1
    DFT f32[2,360,1] onesided=1 opset=17
    DFT f64[1,67,2]
    DFT f32[1,134,2] inverse=1
    STFT f32[2,20,1] i64[]=3 f32[8]
    HannWindow i32[]=9 periodic=0
    HammingWindow i32[]=9
    BlackmanWindow i64[]=8 output_datatype=11
    MelWeightMatrix i32[]=40 i32[]=16 i32[]=8000 f32[]=0 f32[]=3999
    MelWeightMatrix i32[]=1 i32[]=512 i32[]=8000 f32[]=20 f32[]=3000 output_datatype=11
    MelWeightMatrix i32[]=0 i32[]=64 i32[]=8000 f32[]=100 f32[]=3500
    MelWeightMatrix i32[]=5 i32[]=64 i32[]=8000 f32[]=100 f32[]=3500)");
}

TEST(Lowering, OperandsThatDoNotFitAreRefusedWithTheCause) {
  for (const std::string& line : lines_of(R"(
    MatMul f32[2,3] f32[4,5] | the inner sizes 3 and 4 differ
    Gemm f32[2,3] f32[3,4] f32[3,2,4] | does not broadcast to [2,4]
    Reshape f32[2,3] i64[2]=[4,-1] | cannot reshape f32[2,3] to [4,-1]
    Reshape f32[2,3] i64[2]=[-1,-1] | more than one -1
    Concat f32[2,3] f32[3,3] axis=1 | cannot join
    Split f32[5] i64[2]=[2,2] outputs=2 | do not split
    Squeeze f32[2,1] i64[1]=[0] | does not have size 1
    Transpose f32[2,3] perm=[0,0] | named twice
    Slice f32[3] i64[1]=[0] i64[1]=[2] i64[1]=[0] i64[1]=[0] | a step is zero
    Pad f32[2] i64[2]=[-2,-1] | a negative size
    Pad f32[2] i64[2]=[9223372036854775807,1] | too large
    Pad f32[0] i64[2]=[1,1] mode=edge | no elements to pad with
    Pad f32[2] i64[2]=[1,1] mode=reflekt | did you mean 'reflect'
    Range f32[]=0 f32[]="inf" f32[]=1 | no usable length
    GatherND f32[2] i64[1,2]=0 | more axes
    ScatterND f32[2,3] i64[1,1]=0 f32[1,2] | updates must have shape [1,3]
    TopK f32[3] i64[1]=[4] outputs=2 | cannot take 4
    ArgMax f32[0] | is empty
    Einsum f32[2,3] f32[4] equation=ij,j | must have size 3
    Det f32[2,3] | not square
    Conv f32[1,3,4] f32[2,2,2] | the channels of f32[1,3,4] do not match
    Conv f32[1,1,4] f32[1,1,2] strides=[0] | strides holds 0
    MaxPool f32[1,1,2] kernel_shape=[9] | does not fit
    Resize f32[2] _ f32[1]=[-1] | not positive
    LSTM f32[2,1,3] f32[1,8,2] f32[1,8,2] hidden_size=2 | W must have shape [1,8,3]
    Attention f32[1,3,2,4] f32[1,2,2,4] f32[1,2,2,4] | do not fit each other
    DFT f32[1,4,3] | must have size 1 or 2)")) {
    const std::size_t bar = line.find(" | ");
    EXPECT_THAT([&] { run_on_cpu(one_node_case(line.substr(0, bar))); },
                testing::ThrowsMessage<InputError>(HasSubstr(line.substr(bar + 3))))
        << line;
  }
}

TEST(Lowering, RandomDropoutIsUnsupported) {
  EXPECT_THROW(run_on_cpu(one_node_case("Dropout f32[4] f32[]=0.5 bool[]=true")), Unsupported);
}

TEST(Lowering, OnlyOperatorsThatCountDataHaveDataDependentShapes) {
  std::set<std::string> found;
  for (const std::string_view name : lowered_operators()) {
    if (has_data_dependent_shape({.op = std::string(name)})) found.emplace(name);
  }
  EXPECT_THAT(found, testing::ElementsAre("Compress", "NonMaxSuppression", "NonZero", "Unique"));
  EXPECT_FALSE(has_data_dependent_shape({.op = "Loop"}));
}

TEST(Lowering, AnOperatorWithoutARuleIsNamed) {
  EXPECT_THAT(unsupported_reason({.op = "Multinomial"}), HasSubstr("Multinomial"));
  EXPECT_EQ(unsupported_reason({.op = "Loop"}), "");
}

}  // namespace
}  // namespace lockstep::plan::lower
