"""Runs a function block by walking blark's syntax tree. It is as strict as a controller is."""

import math
import operator

import blark
from blark import transform as st

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
OPERATORS |= {"MOD": operator.mod, "AND": operator.and_, "OR": operator.or_}
OPERATORS |= {"=": operator.eq, "<>": operator.ne, "<": operator.lt, "<=": operator.le}
OPERATORS |= {">": operator.gt, ">=": operator.ge}
FUNCTIONS = {"ABS": abs, "LN": math.log, "LOG": math.log10, "EXP": math.exp, "SQRT": math.sqrt}
FUNCTIONS |= {"EXPT": math.pow, "MIN": min, "MAX": max}
FUNCTIONS |= {"DINT_TO_LREAL": float, "LREAL_TO_DINT": round}
FUNCTIONS["LIMIT"] = lambda low, value, high: min(max(value, low), high)
ZEROS = {"LREAL": 0.0, "DINT": 0, "BOOL": False}


class FunctionBlock:
    def __init__(self, source):
        parsed = blark.parse_source_code(source)
        assert parsed.exception is None
        (block,) = parsed.transform().items
        self.body, self.variables = block.body, {}
        for item in (item for group in block.declarations for item in group.items):
            (name,), spec = (str(each.variable.name) for each in item.variables), item.init.spec
            assert name.upper() not in map(str.upper, self.variables)
            if isinstance(spec, st.ArraySpecification):
                (span,), zero = spec.subranges, ZEROS[spec.type.type_name]
                places = range(self.value(span.start), self.value(span.stop) + 1)
                self.variables[name] = dict.fromkeys(places, zero)
            else:
                self.variables[name] = ZEROS[spec.type]
                if item.init.value:
                    self.store(self.variables, name, self.value(item.init.value))

    def __call__(self, **inputs):
        for name, value in inputs.items():
            self.store(self.variables, name, value)
        self.run(self.body)
        return dict(self.variables)

    def store(self, where, key, value):
        assert type(where[key]) is type(value), key
        where[key] = value

    def place(self, node):
        if isinstance(node, st.MultiElementVariable):
            return self.variables[node.name.name], self.value(node.elements[0].subscripts[0])
        return self.variables, str(node.name)

    def run(self, statements):
        for node in statements.statements:
            match node:
                case st.AssignmentStatement():
                    self.store(*self.place(*node.variables), self.value(node.expression))
                case st.IfStatement():
                    holding = (c for c in [node, *node.else_ifs] if self.value(c.if_expression))
                    if branch := next(holding, node.else_clause):
                        self.run(branch.statements)
                case st.ForStatement():
                    step = self.value(node.step) if node.step else 1
                    for count in range(self.value(node.from_), self.value(node.to) + step, step):
                        self.store(*self.place(node.control), count)
                        self.run(node.statements)
                case _:
                    raise NotImplementedError(node)

    def value(self, node):
        match node:
            case st.Real():
                return float(node.value)
            case st.Integer():
                return int(node.value)
            case st.Boolean():
                return node.value == "TRUE"
            case st.SimpleVariable() | st.MultiElementVariable():
                return operator.getitem(*self.place(node))
            case st.ParenthesizedExpression():
                return self.value(node.expr)
            case st.UnaryOperation():
                return {"-": operator.neg, "NOT": operator.not_}[node.op](self.value(node.expr))
            case st.BinaryOperation():
                left, right = self.value(node.left), self.value(node.right)  # no short circuit
                assert type(left) is type(right), node
                return OPERATORS[node.op](left, right)
            case st.FunctionCall():
                return FUNCTIONS[node.name.name](*(self.value(p.value) for p in node.parameters))
        raise NotImplementedError(node)
