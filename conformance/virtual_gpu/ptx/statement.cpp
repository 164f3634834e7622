#include "conformance/virtual_gpu/ptx/statement.h"

#include <fmt/core.h>

#include <algorithm>

#include "conformance/virtual_gpu/ptx/decode.h"

namespace lockstep::ptx {
namespace {

std::optional<Value> lane_register(Builder& code, std::string_view name) {
  const auto of_lane = [&](auto f) { return code.compute(vectorized<LaneId>(f)); };
  if (name == "%laneid") return of_lane([](LaneId lane) { return lane.value; });
  if (!name.starts_with("%lanemask_")) return std::nullopt;
  const std::string_view relation = name.substr(name.find('_') + 1);
  const U32 mode = (relation == "lt" || relation == "le" ? 1 : 0) |
                   (relation == "eq" || relation == "le" || relation == "ge" ? 2 : 0) |
                   (relation == "gt" || relation == "ge" ? 4 : 0);
  if (mode == 0) return std::nullopt;
  const auto lanes = [](LaneId lane, Mode sides) {
    const U32 own = kLaneBit[lane.value];
    return ((sides.value & 1) != 0 ? own - 1 : 0) | ((sides.value & 2) != 0 ? own : 0) |
           ((sides.value & 4) != 0 ? ~(own | (own - 1)) : 0);
  };
  return code.compute(per_lane<LaneId, Mode>(lanes), {}, {}, {}, mode);
}

std::optional<Value> special_register(Builder& code, const Argument& argument) {
  struct Row {
    std::string_view name;
    Special special;
    Storage storage = Storage::k32;
  };
  static constexpr Row kRows[] = {
      {"%tid", Special::kThreadIndex},
      {"%ntid", Special::kBlockSize},
      {"%ctaid", Special::kBlockIndex},
      {"%nctaid", Special::kGridSize},
      {"%warpid", Special::kWarpIndex},
      {"%clock", Special::kClock},
      {"%clock64", Special::kClock, Storage::k64},
      {"%globaltimer", Special::kClock, Storage::k64},
      {"%dynamic_smem_size", Special::kDynamicSharedBytes},
      {"%total_smem_size", Special::kTotalSharedBytes},
  };
  for (const Row& row : kRows) {
    if (row.name != argument.name) continue;
    const std::string_view axis = argument.component;
    const bool has_axis = axis == "x" || axis == "y" || axis == "z";
    if (has_axis != (row.special <= Special::kGridSize)) return std::nullopt;
    return code.produce({.op = Op::kSpecial,
                         .mode = static_cast<U32>(row.special),
                         .immediate = has_axis ? axis[0] - 'x' : 0},
                        row.storage);
  }
  if (argument.name == "WARP_SZ" || argument.name == "%nwarpid") return code.constant(kWarpSize);
  if (argument.name == "%smid") return code.constant(0);
  if (argument.name == "%nsmid") return code.constant(1);
  return lane_register(code, argument.name);
}

}  // namespace

Argument Statement::parse_simple(Lexer& lexer) {
  Argument argument;
  argument.negated = lexer.accept('!');
  if (lexer.peek().kind != Token::kName && !argument.negated) {
    if (lexer.peek().kind != Token::kNumber && !lexer.at('-') && !lexer.at('~')) {
      lexer.fail_expecting("an operand");
    }
    return {.kind = Argument::kLiteral, .literal = lexer.expect_literal()};
  }
  argument.name = lexer.expect(Token::kName, "a predicate");
  if (lexer.peek().kind == Token::kDirective) argument.component = lexer.next().text;
  if (lexer.accept('+') || lexer.at('-')) argument.literal = lexer.expect_literal();
  return argument;
}

Argument Statement::parse_parts(Lexer& lexer, Argument::Kind kind, char closer) {
  Argument argument{.kind = kind, .first_part = static_cast<U32>(parts_.size())};
  for (; !lexer.accept(closer); ++argument.part_count) {
    if (argument.part_count > 0) lexer.expect(',');
    parts_.push_back(parse_simple(lexer));
  }
  return argument;
}

Argument Statement::parse_argument(Lexer& lexer) {
  if (lexer.accept('{')) return parse_parts(lexer, Argument::kVector, '}');
  if (lexer.accept('(')) return parse_parts(lexer, Argument::kList, ')');
  const bool is_address = lexer.accept('[');
  Argument argument = parse_simple(lexer);
  if (is_address) {
    lexer.expect(']');
    argument.kind = Argument::kAddress;
  } else if (lexer.accept('|')) {
    parts_.push_back(argument);
    parts_.push_back(parse_simple(lexer));
    return {.kind = Argument::kPair,
            .first_part = static_cast<U32>(parts_.size() - 2),
            .part_count = 2};
  }
  return argument;
}

void Statement::parse(std::string_view opcode, Lexer& lexer) {
  opcode_ = opcode;
  spelling_.clear();
  modifiers_.clear();
  types_.clear();
  arguments_.clear();
  parts_.clear();
  types_taken_ = arguments_taken_ = 0;
  while (lexer.peek().kind == Token::kDirective) {
    const std::string_view modifier = spelling_.emplace_back(lexer.next().text);
    if (const std::optional<Type> type = type_named(modifier)) {
      types_.push_back(*type);
    } else {
      modifiers_.push_back(modifier);
    }
  }
  if (!lexer.at(';')) {
    do {
      arguments_.push_back(parse_argument(lexer));
    } while (lexer.accept(','));
  }
  lexer.expect(';');
}

void Statement::check_all_taken() const {
  if (!modifiers_.empty()) fail(fmt::format("unknown or misplaced modifier .{}", modifiers_[0]));
  if (types_taken_ != types_.size()) fail("too many types");
  if (arguments_taken_ != arguments_.size()) fail("too many operands");
}

void Statement::fail(const std::string& problem) const {
  std::string name(opcode_);
  for (const std::string_view modifier : spelling_) name.append(".").append(modifier);
  fail_at(code.line(), fmt::format("`{}`: {}", name.substr(0, 120), problem));
}

void Statement::require_sm(int sm) const {
  if (code.program().sm < sm) {
    fail(fmt::format("needs sm_{}, but the .target is sm_{}", sm, code.program().sm));
  }
}

bool Statement::has(std::string_view modifier) const {
  return std::find(modifiers_.begin(), modifiers_.end(), modifier) != modifiers_.end();
}

bool Statement::take(std::string_view modifier) {
  const auto found = std::find(modifiers_.begin(), modifiers_.end(), modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

std::optional<U32> Statement::take_any(std::initializer_list<std::string_view> choices) {
  for (U32 index = 0; index < choices.size() && !modifiers_.empty(); ++index) {
    if (take(choices.begin()[index])) return index;
  }
  return std::nullopt;
}

U32 Statement::take_one(std::initializer_list<std::string_view> choices) {
  if (const std::optional<U32> choice = take_any(choices)) return *choice;
  std::string names;
  for (const std::string_view choice : choices) names.append(" .").append(choice);
  fail("needs one of" + names);
}

void Statement::take_all_starting(std::string_view prefix) {
  std::erase_if(modifiers_, [&](std::string_view name) { return name.starts_with(prefix); });
}

Type Statement::take_type(TypeSet allowed) {
  if (types_taken_ == types_.size()) fail("a type is missing or unknown");
  const Type type = types_[types_taken_++];
  if (!is(type, allowed)) fail(fmt::format("type .{} is not supported here", name_of(type)));
  if (is(type, kBf16 | kBf16x2 | kTf32)) require_sm(80);
  if (is(type, kU16x2 | kS16x2)) require_sm(90);
  if (type == kF32x2) require_sm(100);
  return type;
}

const Argument& Statement::operator[](std::size_t index) {
  if (index >= arguments_.size()) fail("too few operands");
  arguments_taken_ = std::max(arguments_taken_, index + 1);
  return arguments_[index];
}

std::span<const Argument> Statement::parts(const Argument& argument) const {
  if (argument.kind < Argument::kVector) return {&argument, 1};
  return std::span(parts_).subspan(argument.first_part, argument.part_count);
}

Symbol Statement::symbol(const Argument& argument) const {
  if (argument.name.empty()) fail("expected a name as the operand");
  const std::optional<Symbol> found = code.find(argument.name);
  if (!found || !argument.component.empty()) fail(fmt::format("unknown name `{}`", argument.name));
  return *found;
}

U64 Statement::integer(std::size_t index) {
  const Argument& argument = (*this)[index];
  if (argument.kind != Argument::kLiteral) fail("expected a constant as the operand");
  return argument.literal.bits;
}

Value Statement::untyped_source(const Argument& argument, Type type) {
  if (argument.kind == Argument::kLiteral) {
    return code.constant(argument.literal.as(type), storage_of(type));
  }
  if (argument.kind != Argument::kName) fail("expected a register or a constant as the operand");
  const std::optional<Symbol> found = code.find(argument.name);
  if (found && found->kind == Symbol::kRegister && argument.component.empty()) {
    if (argument.literal.bits != 0 || (argument.negated && found->type != kPred)) {
      fail(fmt::format("register `{}` cannot take an operator", argument.name));
    }
    const Value value = Builder::register_value(*found);
    return argument.negated ? negate_predicate(code, value) : value;
  }
  if (!found) {
    if (const std::optional<Value> special = special_register(code, argument)) return *special;
  }
  return address_of(argument, type == kPred ? Storage::k32 : storage_of(type));
}

Value Statement::source(const Argument& argument, Type type) {
  const Value value = untyped_source(argument, type);
  if (value.storage != storage_of(type)) {
    fail(fmt::format("`{}` cannot be a .{} operand", argument.name, name_of(type)));
  }
  return value;
}

Value Statement::loose_source(const Argument& argument, Type type) {
  const Value value = untyped_source(argument, type);
  if (value.storage == storage_of(type)) return value;
  return value.storage == Storage::k64 ? low_word(code, value) : source(argument, type);
}

Value Statement::address_of(const Argument& argument, Storage storage) {
  const Symbol found = symbol(argument);
  const U64 offset = argument.literal.bits;
  switch (found.kind) {
    case Symbol::kVariable: {
      Variable& variable = code.program().variables[found.index];
      if (variable.first_use == 0) variable.first_use = code.line();
      if (variable.space == Space::kShared) code.function().shared_variables.push_back(found.index);
      const Value base = code.produce({.op = Op::kSpecial,
                                       .mode = static_cast<U32>(Special::kVariableAddress),
                                       .immediate = found.index},
                                      storage);
      return offset == 0 ? base : add(code, base, code.constant(offset, storage));
    }
    case Symbol::kFunction:
      return code.constant(take_address(code.program(), found.index, code.line()), storage);
    case Symbol::kKernelParameter:
      return code.constant(found.index + offset, storage);
    case Symbol::kFrameSlot: {
      const Value address = add(code, code.frame_pointer(), code.constant(found.index + offset));
      return storage == Storage::k64 ? widen(code, address, false) : address;
    }
    default:
      fail(fmt::format("`{}` has no address", argument.name));
  }
}

Value Statement::target(const Argument& argument, Storage sink) {
  if (argument.kind == Argument::kName && !argument.negated && argument.literal.bits == 0) {
    if (argument.name == "_") return code.temporary(sink);
    const Symbol found = symbol(argument);
    if (found.kind == Symbol::kRegister) return Builder::register_value(found);
  }
  fail("the result must go to a register");
}

void Statement::set_loosely(const Argument& argument, Value value, Type type) {
  const Value destination = target(argument, value.storage);
  const bool widens = destination.storage == Storage::k64 && value.storage == Storage::k32;
  code.assign(destination, widens ? widen(code, value, is_signed(type)) : value);
}

}  // namespace lockstep::ptx
