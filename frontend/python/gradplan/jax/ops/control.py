"""while and case."""

from collections.abc import Callable, Sequence
from typing import Any

from gradplan import c
from gradplan.c import Value
from gradplan.errors import Unsupported
from gradplan.jax.module import Region, Var
from gradplan.jax.ops.callbacks import error_messages
from gradplan.jax.ops.counted import Counted, Stack, find_counted
from gradplan.jax.ops.table import Op, translates
from gradplan.jax.tensors import by_parts, count_parts, from_parts, to_parts


def _token(op: Op) -> list[Value]:
    """An op with effects passes it through, ahead of its other values."""
    return to_parts([op.translation.token]) if op.node.has_effects else []


def _after_token(op: Op, parts: list[Value]) -> list[Value]:
    if not op.node.has_effects:
        return parts
    op.translation.token = parts[0]
    return parts[1:]


def _body(op: Op, args: list[Var], run: Callable[[], Any], results: list[Var]) -> c.Body:
    values, tokens = op.translation.values, op.node.has_effects

    def record(parts: list[Value]) -> list[Value]:
        values.update(zip(args, from_parts(args, _after_token(op, parts)), strict=True))
        run()
        return _token(op) + to_parts(map(values.get, results))

    return c.Body(record, tokens + count_parts(args), tokens + count_parts(results))


# ---- while ----


def _scan(op: Op, changing: list[int], counted: Counted) -> dict[int, Any]:
    values, body = op.translation.values, op.node.regions[1]
    stacks = [*counted.read, *counted.written.values()]
    reverse = bool(stacks) and stacks[0].backwards
    carried = [i for i in changing if i not in counted.written]
    skipped = {stack.node for stack in stacks}
    slices = [stack.node.results[0] for stack in counted.read]
    pieces = [stack.node.operands[1] for stack in counted.written.values()]

    def in_order(x: Value, stack: Stack) -> Value:
        return x if stack.backwards == reverse else c.flip(x, [0])

    def run() -> None:
        values.update({var: by_parts(c.unsqueeze, values[var], 0) for var in slices})
        op.translation.run(node for node in body.nodes if node not in skipped)

    step = _body(
        op,
        [body.args[i] for i in carried] + slices,
        run,
        [body.results[i] for i in carried] + pieces,
    )
    starts = _token(op) + to_parts(values.get(op.node.operands[i]) for i in carried)
    read = [by_parts(in_order, values[stack.node.operands[0]], stack) for stack in counted.read]

    def record(parts: list[Value]) -> list[Any]:
        results = list(step.record(parts))
        return results[: len(starts)] + [c.squeeze(x, 0) for x in results[len(starts) :]]

    args = starts + to_parts(read)
    parts = c.scan(
        op.graph,
        step._replace(record=record),
        args,
        len(starts),
        counted.turns,
        {"reverse": reverse},
    )
    numbers = carried + list(counted.written)
    tensors = from_parts([op.node.results[i] for i in numbers], _after_token(op, parts))
    results = dict(zip(numbers, tensors, strict=True))
    return results | {i: by_parts(in_order, results[i], s) for i, s in counted.written.items()}


def _loop(op: Op, changing: list[int]) -> dict[int, Any]:
    translation, (test, body) = op.translation, op.node.regions
    if test.has_effects:
        raise Unsupported("its condition calls back into Python with an effect")
    asks = _body(
        op, [test.args[i] for i in changing], lambda: translation.run(test.nodes), test.results
    )
    verdict = c.Body(lambda parts: asks.record(parts)[-1:], asks.arg_count, 1)  # with no token
    args, results = ([each[i] for i in changing] for each in (body.args, body.results))
    step = _body(op, args, lambda: translation.run(body.nodes), results)
    starts = _token(op) + to_parts(translation.values.get(op.node.operands[i]) for i in changing)
    parts = _after_token(op, c.while_(verdict, step, starts))
    return dict(zip(changing, from_parts(args, parts), strict=True))


@translates("while", on_complex="too")
def _while(op: Op, *operands: Any) -> list[Any]:
    """What the loop only passes on is not carried: its regions reach outside for it."""
    test, body = op.node.regions
    changing = []
    for i, var in enumerate(op.node.operands):
        if body.results[i] is not body.args[i]:
            changing.append(i)
            continue
        for arg in test.args[i], body.args[i]:
            arg.same, op.translation.values[arg] = var, operands[i]
    if not changing and not op.node.has_effects:
        return list(operands)
    counted = find_counted(op.node)
    results = _scan(op, changing, counted) if counted else _loop(op, changing)
    return [results.get(i, x) for i, x in enumerate(operands)]


# ---- case ----


def _unless_raised(op: Op, index: Value) -> list[Any] | None:
    """An error_if is a choice between its operand and a callback that raises."""
    translation, regions = op.translation, op.node.regions
    for position, node in enumerate(regions[1].nodes if len(regions) == 2 else ()):
        if messages := error_messages(op, node):
            translation.run(regions[1].nodes[:position])
            choice = translation.values[node.operands[0]]
            parts = to_parts(translation.call(regions[0], []))
            passes = c.eq(index, 0)
            *earlier, last = (message or "error_if" for message in messages)
            for i, message in enumerate(earlier):
                passes = c.assert_(passes, passes | c.ne(choice, i), message)
            return from_parts(op.node.results, [c.assert_(x, passes, last) for x in parts])
    return None


def _choose(op: Op, index: Value, first: int, regions: Sequence[Region]) -> list[Value]:
    """By halves. An index that is out of range takes the last branch."""
    if len(regions) == 1:
        results = op.translation.call(regions[0], [])
        return _token(op) + to_parts(results)
    half, tokens = len(regions) // 2, op.node.has_effects

    def branch(start: int, some: Sequence[Region]) -> c.Body:
        def record(parts: list[Value]) -> list[Value]:
            _after_token(op, parts)
            return _choose(op, index, start, some)

        return c.Body(record, tokens, tokens + count_parts(op.node.results))

    is_early = c.eq(index, first) if half == 1 else (index >= first) & (index < first + half)
    early, late = branch(first, regions[:half]), branch(first + half, regions[half:])
    return c.cond(is_early, early, late, _token(op))


@translates("case", on_complex="too")
def _case(op: Op, index: Value) -> list[Any]:
    return _unless_raised(op, index) or from_parts(
        op.node.results, _after_token(op, _choose(op, index, 0, op.node.regions))
    )
