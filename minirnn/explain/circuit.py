"""From everything that a step's forward did to what is worth drawing."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from minirnn.explain.wires import NotDrawable, Part, WiredStep

MOST_PARTS = 80


class Circuit:
    """`parts` has each part after its sources. `outputs` are the last of them, one for each carried value."""

    def __init__(self, step: WiredStep) -> None:
        self.step = step
        self.outputs = [
            Part("output", name, result.value, result.twin, [result], name=name)
            for name, result in zip(step.shapes.carried, step.results, strict=True)
        ]
        self.parts = [*step.parts, *self.outputs]
        self.drop_unused()
        for simplify in (self.close_helpers, self.skip_views, self.fold_sigmoids, self.merge_products, self.bundle):
            simplify()
            self.drop_unused()
        if not any(part.kind == "input" for part in self.parts):
            raise NotDrawable("what its forward returns depends on neither the input nor the states.")
        if len(self.parts) > MOST_PARTS:
            raise NotDrawable(
                f"its forward has {len(self.parts)} parts, and a picture holds {MOST_PARTS}. "
                "A function that forward calls is drawn as one box, so move some lines into one."
            )

    def users(self, part: Part) -> list[Part]:
        return [user for user in self.parts if part in user.sources]

    def drop_unused(self) -> None:
        used = behind(self.outputs)
        self.parts = [part for part in self.parts if part in used]

    def close_helpers(self) -> None:
        """A call such as `softplus(a)` becomes one box. One that holds the cell's weights w or u stays open."""
        for call in dict.fromkeys(part.helper for part in self.parts if part.helper):
            inside = [part for part in self.parts if part.helper is call]
            if any(part.kind == "linear" for part in inside):
                continue
            boxes = {}
            for result in inside:
                steps = behind([result], within=inside)
                leaves = any(user.helper is not call for user in self.users(result))
                if leaves and len(steps) > 1 and any(part.kind == "op" for part in steps):
                    boxes[result] = [s for part in inside if part in steps for s in part.sources if s not in steps]
            for result, sources in boxes.items():
                result.kind, result.label = "call", call.f_code.co_name.strip("<>_")
                result.sources = list(dict.fromkeys(sources))

    def skip_views(self) -> None:
        """`a[:, None]` is the wire a."""
        for view in [part for part in self.parts if part.kind == "view"]:
            source = view.sources[0]
            if not source.name and self.users(source) == [view]:
                source.name = view.name
            for user in self.users(view):
                user.sources = [source if s is view else s for s in user.sources]

    def fold_sigmoids(self) -> None:
        """1 / (1 + np.exp(-a)), written out, is one σ."""
        for part in self.parts:
            chain = [part]
            while len(chain) < 4 and len(chain[-1].sources) == 1:
                chain.append(chain[-1].sources[0])
            if [link.label for link in chain] != ["divide", "add", "exp", "negative"]:
                continue
            is_private = all(not link.name and len(self.users(link)) == 1 for link in chain[1:])
            if is_private and part.operands == [1, None] and 1 in chain[1].operands:
                part.label, part.sources, part.operands = "sigmoid", chain[-1].sources, [None]

    def merge_products(self) -> None:
        """A gate's p + q is its `affine`."""
        for part in self.parts:
            if part.label != "add" or len(part.sources) != 2:
                continue
            p, q = sorted(part.sources, key=lambda source: source.label)
            same_gate = (p.label, q.label) == ("input", "recurrent") and p.gate == q.gate != ""
            if same_gate and self.users(p) == self.users(q) == [part]:
                part.kind, part.label, part.gate = "linear", "affine", p.gate
                part.sources = [*q.sources, *p.sources]
                part.statements = [*p.statements, *q.statements, *part.statements]

    def bundle(self) -> None:
        """Boxes that read the same wires, as an LSTM's four gates read h and x, are fed by one bundle."""

        def bundled(part: Part) -> tuple[Part, ...]:
            shared = tuple(source for source in part.sources if source.kind != "weight")
            return shared if part.kind in ("linear", "call") and len(shared) > 1 else ()

        for sources, count in Counter(map(bundled, self.parts)).items():
            if sources and count > 1:
                boxes = [part for part in self.parts if bundled(part) == sources]
                join = replace(boxes[0], kind="join", label="", name="", sources=list(sources), statements=[])
                self.parts.insert(self.parts.index(boxes[0]), join)
                for box in boxes:
                    box.sources = [join, *[source for source in box.sources if source not in sources]]

    def links(self) -> list[tuple[Part, Part]]:
        """Each wire's way to each of its users."""
        return [(source, part) for part in self.parts for source in dict.fromkeys(part.sources)]

    def shape(self) -> str:
        """Equal for two circuits that have the same picture."""
        place = {part: k for k, part in enumerate(self.parts)}
        texts = [(part.kind, part.label, part.name, part.gate, part.key, part.operands) for part in self.parts]
        return repr([texts, [[place[source] for source in part.sources] for part in self.parts]])

    def between(self, starts: Iterable[Part], ends: Iterable[Part]) -> list[tuple[Part, Part]]:
        """The links on every route from one of `starts` to one of `ends`."""
        reached, needed = set(starts), behind(ends)
        for part in self.parts:
            if reached.intersection(part.sources):
                reached.add(part)
        return [(source, user) for source, user in self.links() if source in reached and user in needed]

    def shortest_route(self, start: Part, end: Part, avoiding: Sequence[Part]) -> list[Part]:
        """The fewest parts that lead from `start` to `end`, with those two. Empty if there is no way."""
        routes = {start: [start]}
        for part in self.parts:
            ways = [routes[source] for source in part.sources if source in routes]
            if ways and part not in avoiding:
                routes[part] = [*min(reversed(ways), key=len), part]
        return routes.get(end, [])


def behind(ends: Iterable[Part], within: Sequence[Part] | None = None) -> set[Part]:
    """`ends`, and all that they are made from."""
    found, waiting = set(), list(ends)
    while waiting:
        part = waiting.pop()
        if part not in found and (within is None or part in within):
            found.add(part)
            waiting += part.sources
    return found
