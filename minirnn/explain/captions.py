"""What is written on each part of a circuit, and the same circuit in words."""

from minirnn.explain.circuit import Circuit
from minirnn.explain.wires import Part
from minirnn.terminal import printable

SIGNS = {
    "add": "+", "subtract": "−", "multiply": "×", "divide": "÷", "power": "^", "matmul": "@", "dot": "@",
    "less": "<", "less_equal": "≤", "greater": ">", "greater_equal": "≥", "equal": "=", "not_equal": "≠",
    "maximum": "max", "minimum": "min",
}  # fmt: skip
FUNCTIONS = {
    "sigmoid": "σ", "expit": "σ", "negative": "× −1", "absolute": "abs", "sqrt": "√", "square": "^ 2", "sum": "Σ",
    "concatenate": "join", "invert": "not", "T": "transpose",
}  # fmt: skip
WEIGHTS = {"affine": ("w", "u"), "input": ("w",), "recurrent": ("u",)}
# a - b is not b - a
ORDERED = {"subtract", "divide", "power", "matmul", "dot", "less", "less_equal", "greater", "greater_equal"}
LONGEST = 20


def caption(part: Part) -> str:
    """The text inside a part. A number that an op uses is written there too, as in "1 −" and "× 0.9"."""
    if part.kind == "linear":
        return " ".join(f"{weight}_{short(part.gate)}" for weight in WEIGHTS[part.label])
    if part.kind == "call":
        return "σ" if part.label == "sigmoid" else short(part.label)
    if part.kind != "op":
        return ""
    if part.label in ("index", "write"):
        brackets = f"[{part.key or ' '}]".replace("-", "−")
        return brackets if part.label == "index" else f"{brackets} ="
    if part.label not in SIGNS:
        return FUNCTIONS.get(part.label, short(part.label))
    sign, (first, second) = SIGNS[part.label], [*part.operands, None, None][:2]
    if first is not None:
        return f"{_number(first)} {sign}"
    if second is not None:
        return f"{sign} {_number(second)}"
    if len(part.sources) == 2 and part.sources[0] is part.sources[1]:
        return {"multiply": "^ 2", "add": "× 2"}.get(part.label, sign)
    return sign


def wire_name(part: Part) -> str:
    if part.kind == "weight":
        return short(part.name or part.label)
    return short(part.name)


def short(name: str) -> str:
    name = printable(name)
    return name if len(name) <= LONGEST else f"{name[: LONGEST - 1]}…"


def in_words(circuit: Circuit) -> str:
    """An equation for each wire that has a name, for a reader who can't see the picture."""
    spoken: dict[Part, str] = {}
    sentences = []
    for k, part in enumerate(circuit.parts):
        text = _formula(part, [spoken[source] for source in part.sources])
        name = wire_name(part)
        if not name and part.kind != "join" and len(text) > 200:
            name = f"wire {k}"
        if name and text != name:
            sentences.append(f"{name} = {text}.")
        is_infix = part.kind == "op" and part.label in SIGNS and not SIGNS[part.label].isalpha()
        spoken[part] = name or (f"({text})" if is_infix else text)
    return " ".join(sentences)


def _formula(part: Part, sources: list[str]) -> str:
    if not sources:
        return wire_name(part)
    if part.kind in ("join", "output"):
        return ", ".join(sources)
    if part.kind == "linear":
        return f"linear({', '.join(sources)})"
    if part.kind == "call" or part.label not in SIGNS:
        return f"{short(part.label)}({', '.join(sources)})"
    wires = iter(sources)
    terms = [next(wires, "…") if number is None else _number(number) for number in part.operands]
    sign = SIGNS[part.label]
    return f"{sign}({', '.join(terms)})" if sign.isalpha() else f" {sign} ".join(terms)


def _number(value: float) -> str:
    return f"{value:.3g}".replace("-", "−")
