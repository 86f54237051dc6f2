"""For each line of a step: which wires it lights, and whose numbers it makes known."""

import ast
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from minirnn.explain.circuit import behind
from minirnn.explain.lines import Line
from minirnn.explain.replay import Replay
from minirnn.explain.statements import Statement
from minirnn.explain.wires import Part


@dataclass
class Light:
    links: list[tuple[Part, Part]] = field(default_factory=list)
    numbers: dict[Part, NDArray[Any]] = field(default_factory=dict)  # values going forward, and gradients going back


class Lighting:
    """Give it a step's lines in the order in which they ran.

    Without `by_autodiff`, a wire called v shows a gradient only when the cell's backward sets a variable called dv.
    """

    def __init__(self, replay: Replay, by_autodiff: bool) -> None:
        self.replay, self.circuit, self.by_autodiff = replay, replay.circuit, by_autodiff
        self.computed: set[Part] = set()
        self.differentiated: set[Part] = set()
        self.stands_for: dict[str, list[Part]] = {}  # the wires whose gradient each of backward's variables holds

    def forward(self, line: Line, is_last: bool) -> Light:
        def is_here(statement: Statement) -> bool:
            return (statement.place, statement.text) == (line.statement.place, line.statement.text)

        parts = self.circuit.parts
        touched = {part for part in parts if any(map(is_here, part.statements))}
        finished = behind(parts if is_last else [part for part in touched if is_here(part.statements[-1])])
        finished |= {part for part in self.circuit.outputs if part.sources[0] in finished}
        touched |= finished - self.computed
        touched |= {source for part in touched for source in part.sources if source.kind == "join"}
        links = [link for link in self.circuit.links() if link[1] in touched]
        if line.only_calls("input") or line.only_calls("recurrent"):  # a bundle holds both x and h
            reads_x, x = line.only_calls("input"), self.circuit.step.x
            links = [(source, user) for source, user in links if user.kind != "join" or (source is x) == reads_x]

        new = [part for part in parts if (part in finished or not part.sources) and part not in self.computed]
        self.computed.update(new)
        return Light(links, {part: part.value for part in new})

    def arrival(self) -> Light:
        """Before backward's first line, each output has the gradient that the cell is handed."""
        outputs, handed = self.circuit.outputs, self.replay.traced.handed
        self.stands_for = {f"d{part.name}": [part] for part in outputs}
        if lines := self.replay.traced.lines["backward"]:  # the cell's own names for its arguments
            self.stands_for |= {name: [part] for name, part in zip(lines[0].before, outputs, strict=False)}
        self.differentiated = set(outputs)
        return Light([(part.sources[0], part) for part in outputs], dict(zip(outputs, handed, strict=False)))

    def backward(self, line: Line, is_last: bool) -> Light:
        tree = line.statement.tree
        read = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} if tree else set()
        ends = self.with_sums({part for name in read for part in self.stands_for.get(name, ())})
        barred = ends | {part for parts in self.stands_for.values() for part in parts}

        light, found = Light(), {}
        for name, value in line.assigned.items():
            named = self.named_by(name)
            equal = self.with_gradient(value, named) if self.by_autodiff else []
            found[name] = equal or named
            light.numbers |= {part: self.replay.gradients[part] for part in equal}
            if not self.by_autodiff and len(named) == 1 and named[0].value.size == value.size:
                light.numbers[named[0]] = value
        starts = {part for parts in found.values() for part in parts}
        self.stands_for |= found
        light.links = self.routes(starts, ends, barred - starts)
        if self.by_autodiff:
            self.complete(light, passed={user for _, user in light.links}, everything=is_last)
        return light

    def named_by(self, variable: str) -> list[Part]:
        """For "dv", the wires that forward calls v."""
        parts = [part for part in self.circuit.parts if part.kind != "output"]
        named = [part for part in parts if f"d{part.name}" == variable]
        return named or [part for part in parts if part.alias and f"d{part.alias}" == variable]

    def with_sums(self, terms: set[Part]) -> set[Part]:
        """If p is used only in p + q, then dp is that sum's gradient too, and q's route ends there."""
        found = set(terms)
        for part in self.circuit.parts:
            if part in found and len(users := self.circuit.users(part)) == 1:
                found |= {user for user in users if user.label == "add" and user.value.shape == part.value.shape}
        return found

    def with_gradient(self, value: NDArray[Any], named: list[Part]) -> list[Part]:
        """The wires whose gradient is `value`. Both inputs of a sum have the same one, so a name comes first."""
        gradients = self.replay.gradients
        parts = [part for part in self.circuit.parts if part in gradients and part.kind != "output"]
        equal = [part for part in parts if self.replay.same(gradients[part], value)]
        if preferred := [part for part in equal if part in named]:
            return preferred
        return equal if value.any() else []  # zeros could be any wire's

    def routes(self, starts: set[Part], ends: set[Part], barred: set[Part]) -> list[tuple[Part, Part]]:
        """The links from `starts` to `ends`. A wire that has a variable of its own is another line's business."""
        reached = set(starts)
        for part in self.circuit.parts:
            if part not in barred and reached.intersection(part.sources):
                reached.add(part)
        links, leading = [], set(ends)
        for source, user in reversed(self.circuit.links()):
            if source in reached and user in leading:
                links.append((source, user))
                leading.add(source)
        return links or [link for link in self.circuit.links() if link[0] in starts]

    def complete(self, light: Light, passed: set[Part], everything: bool) -> None:
        """Add the gradients that the line worked out on its way, and those of x and the weights once they are whole."""
        gradients = self.replay.gradients
        self.differentiated.update(light.numbers)
        waiting = Counter(source for source, user in self.circuit.links() if user not in self.differentiated)
        for part in reversed(self.circuit.parts):
            is_due = part in passed or part.kind in ("weight", "join") or part is self.circuit.step.x
            if part not in self.differentiated and (everything or (is_due and not waiting[part])):
                self.differentiated.add(part)
                waiting.subtract(set(part.sources))
                if part in gradients:
                    light.numbers[part] = gradients[part]
