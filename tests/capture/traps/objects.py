"""Lists, dicts, objects and closures that change inside loops and branches."""

import copy
from collections import deque, namedtuple
from dataclasses import dataclass

import numpy as np

Pair = namedtuple("Pair", "low high")


@dataclass
class Body:
    position: np.ndarray
    energy: float = 0.0

    @property
    def speed(self):
        self.energy += 1.0
        return self.position[0]

    def __iadd__(self, push):
        self.position *= push
        return self

    def __getitem__(self, i):
        return self.position[i] if self.position[i] > 1 else self.energy

    def __bool__(self):
        return bool(self.position[0] > 1)


def history_holds_one_buffer(x, n):
    u, history = x.copy(), [x]
    for _ in range(n):
        u *= x
        history.append(u)
    return sum(h @ x for h in history)


def history_holds_copies(x, n):
    u, history = x.copy(), [x]
    for _ in range(n):
        u *= x
        history.append(u.copy())
    return np.sum(np.array(history) ** 2)


def item_is_written_after_append(x, n):
    items = [x * 1.0]
    for i in range(n):
        items.append(items[-1] * x)
        items[i][0] = items[-1][1] ** 2
    return sum(item.sum() for item in items)


def ragged_list(x, n):
    parts = [x[:i] * x[i] for i in range(n + 1)]
    return sum((part**2).sum() for part in parts)


def list_has_two_names(x, n):
    a = [x[0]]
    b = a
    for i in range(n):
        a.append(b[-1] * x[i])
    return sum(b) * len(b)


def list_copy_is_separate(x, n):
    a = [v * v for v in x]
    b, c = a[:], list(a)
    a[n] = x[0]
    c += [x[1]]
    return a[n] * b[n] * c[n] * c[-1]


def list_grows_while_iterated(x, n):
    items, total = [x[0]], 0.0
    for v in items:
        total += v
        if len(items) < n:
            items.append(v * x[1])
    return total


def stack_pushes_and_pops(x, n):
    stack = [x[0]]
    for v in x[1:]:
        if v > 1 and stack:
            v = v * stack.pop()
        stack.append(v)
    return sum(s * s for s in stack)


def list_is_rebound(x, n):
    level = [x[0], x[1]]
    for i in range(n):
        level = [a * x[i] for a in level] + [x[i]]
    return sum(level)


def inner_list_is_new_on_each_trip(x, n):
    total = 0.0
    for i in range(n):
        row = []
        for j in range(i + 1):
            row.append(x[j] * x[i])
        total += max(row) * row[0]
    return total


def table_of_lists(x, n):
    table = [[0.0] * 3 for _ in range(n + 1)]
    for i in range(n):
        for j in range(3):
            table[i + 1][j] = table[i][j - 1] * x[j] + x[i]
    return table[-1][0] * x[0]


def repeated_rows_are_one_list(x, n):
    table = [[1.0, 1.0]] * 3
    for i in range(n):
        table[i % 3][i % 2] *= x[i]
    return table[0][0] * table[2][1] * x[0]


def buffers_picked_by_parity(x, n):
    buffers = [x, x * x]
    for i in range(n):
        buffers[(i + 1) % 2][:] = buffers[i % 2] * x[0]
    return buffers[0] @ buffers[1]


def list_of_ints_and_floats(x, n):
    items = [1, 2]
    for i in range(n):
        items.append(x[i])
    return x[items[0]] * items[-1]


def list_of_tuples(x, n):
    found = [(i, v * v) for i, v in enumerate(x) if v > 0.9]
    return sum(x[i - 1] * square for i, square in found) + x[0]


def sliding_deque(x, n):
    window = deque([1.0], maxlen=2)
    for i in range(n):
        window.append(window[0] * x[i])
    return window[-1] * x[0]


def sorted_by_key(x, n):
    order = sorted(range(len(x)), key=lambda i: -x[i])
    return x[order[n]] ** 2


def dict_accumulates(x, n):
    sums = {"low": 0.0, "high": 0.0}
    for v in x:
        sums["low" if v < x[n] else "high"] += v * v
    return sums["low"] - sums["high"] ** 2


def dict_gains_keys(x, n):
    memo = {}
    for i in range(n):
        memo[i % 2] = memo.get(i % 2, 1.0) * x[i]
    return sum(memo.values()) + len(memo) * x[0]


def key_set_on_one_path(x, n):
    options = {}
    if x[n] > 1:
        options["scale"] = x[0]
    return options.get("scale", 2.0) * x[1]


def named_tuple_is_carried(x, n):
    pair = Pair(x[0], x[1:])
    for _ in range(n):
        pair = pair._replace(low=pair.low * pair.high[0], high=pair.high[::-1])
    return pair.low


def objects_swap(x, n):
    a, b = Body(x), Body(x * x)
    first = a
    for i in range(n):
        a.energy += b.position[i] * b.energy + x[i]
        a, b = b, a
    return first.energy * 2 + a.energy


def object_chosen_by_a_branch(x, n):
    a, b = Body(x), Body(x * x)
    chosen = a if x[n] > 1 else b
    chosen.energy = x[0] ** 2
    return a.energy + 3 * b.energy


def new_object_has_two_names(x, n):
    a = b = Body(x)
    for i in range(n):
        a.energy += x[i]
        a = b = Body(x, a.energy * b.energy)
    a.energy += x[0]
    return b.energy


def implicit_calls(x, n):
    body, total = Body(x), 0.0
    for i in range(n):
        body += x[i]
        total += body.speed * body[i]
        if body:
            total *= 0.5
    return total + body.energy * x[0]


def linked_list(x, n):
    node = None
    for i in range(n):
        node = (x[i], node)
    total = x[0]
    while node is not None:
        value, node = node
        total = total * value + 1
    return total


def shallow_and_deep_copies(x, n):
    body = Body(x)
    shallow, deep = copy.copy(body), copy.deepcopy(body)
    body.position[n] *= x[0]
    return shallow.position @ deep.position


def closures_bind_late(x, n):
    terms = []
    for i in range(n):
        terms.append(lambda scale=x[i]: scale * x[i])
    return sum(term() for term in terms) + x[0]


def closure_reads_a_later_value(x, n):
    y = x[0]

    def read():
        return y

    total = 0.0
    for i in range(n):
        total += read()
        y = x[i] ** 2
    return total + read()


def nonlocal_counter(x, n):
    calls, total = 0, 0.0

    def step():
        nonlocal calls, total
        calls += 1
        total += x[calls] ** 2
        return calls

    while step() < n:
        total *= x[0]
    return total * calls


def target_is_read_before_the_value(x, n):
    def bump():
        x[0] *= x[1]
        return x[2]

    for _ in range(n):
        x[0] += bump()
    return x[0] * bump()


def default_argument_is_shared(x, n):
    def remember(v, seen=[]):
        seen.append(v)
        return seen[0] * seen[-1] * len(seen)

    return sum(remember(x[i]) for i in range(n + 1))


def keywords_popped_in_a_loop(x, n):
    def scaled(value, **options):
        return value * options.pop("by")

    pair = Pair(x[0], x[1])
    for value in x:
        pair = pair._replace(high=scaled(pair.high, by=value))
    return pair.low + pair.high
