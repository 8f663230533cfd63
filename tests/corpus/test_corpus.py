"""Every program of `programs/`, on both engines and in each mode."""

from dataclasses import replace
from pathlib import Path

import pytest

import undertow as ut
from tests.corpus.judge import derivative_of, judge, load
from tests.corpus.structures import Wrong

# Programs that have to be refused for now, and by which backends. One that starts to work
# fails its test until it is taken off this list.
REFUSED: dict[str, tuple[str, ...]] = {}

SECOND_ORDER_TOPICS = ("loops", "mutation")
TOPICS = {path.stem: path for path in sorted(Path(__file__).parent.glob("programs/[!_]*.py"))}
PLAIN = {topic: load(path, "plain") for topic, path in TOPICS.items()}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # of discarded infinities


def cases():
    for topic, programs in PLAIN.items():
        for name, program in programs.items():
            has_second = program.second_order and topic in SECOND_ORDER_TOPICS
            for backend in ("native" if program.native else "auto", "eager"):
                for mode in ("reverse", "forward", "second")[: 2 + has_second]:
                    marks = () if backend == "eager" or mode == "reverse" else pytest.mark.slow
                    label = f"{topic}.{name}-{backend}-{mode}"
                    yield pytest.param(topic, name, backend, mode, id=label, marks=marks)


@pytest.mark.parametrize(("topic", "name", "backend", "mode"), list(cases()))
def test_program(topic, name, backend, mode):
    plain, program = PLAIN[topic][name], load(TOPICS[topic], "tested")[name]
    derivative = derivative_of(program, backend, mode)
    if backend in REFUSED.get(f"{topic}.{name}", ()):
        with pytest.raises(ut.UnsupportedError):
            judge(plain, program, derivative, mode)
    else:
        judge(plain, program, derivative, mode)


def test_the_judge_notices_a_dropped_derivative():
    plain = next(iter(PLAIN["loops"].values()))
    detached = replace(plain, f=lambda *args: ut.stop_gradient(plain.f(*args)))
    with pytest.raises(Wrong, match="derivative at"):
        judge(plain, plain, derivative_of(detached, "eager", "reverse"), "reverse")
