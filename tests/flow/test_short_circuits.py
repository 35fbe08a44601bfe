"""A test is passed over only if Python itself does the same for both answers."""

import random
import sys

import pytest

from oxtrace._flow.short_circuits import harmless_answer

FORMS = [
    "return {}",
    "result = {}\n return [result]",
    "if {}:\n  log.append('then')\n else:\n  log.append('else')",
    "return 'then' if {} else 'else'",
    "while {}:\n  return 'round'\n log.append(2)",
    "if {}:\n" + "  log.append(log.append(1))\n" * 30 + " log.append(2)",  # its jumps need a second byte
]
LEAVES = ["a", "b", "a is None", "b is not None", "not a", "None", "False", "log.append(0)", "a == b"]


class Probe:
    answer = None

    def __bool__(self):
        if self.answer is None:
            self.answer = [harmless_answer(sys._getframe(1))]
        return bool(self.answer[0])


def function_of(body):
    names = {}
    exec(f"def function(tested, a, b, log):\n {body}", names)
    return lambda *args: repr((names["function"](*args, log := []), log))


def expression(chance, depth, has_test):
    if not depth:
        return "tested" if has_test else chance.choice(LEAVES)
    where = has_test and chance.choice([1, 1, 2])
    left, right = (expression(chance, chance.randrange(depth), where == side) for side in (1, 2))
    return f"{chance.choice(['', '', 'not '])}({left} {chance.choice(['and', 'or'])} {right})"


def test_a_harmless_answer_gives_what_both_answers_give():
    chance, found = random.Random(0), 0
    for _ in range(600):
        function = function_of(body := chance.choice(FORMS).format(expression(chance, 3, True)))
        variables = chance.choices([None, False, True, 0, 2, "", []], k=2)
        result = function(probe := Probe(), *variables)
        if probe.answer and probe.answer[0] is not None:
            found += 1
            assert result == function(True, *variables) == function(False, *variables), (body, variables)
    assert found > 30


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("a", "b", "answer"), [(1, True, True), (None, False, True), (None, True, None), (None, [], None)]
)
def test_a_later_false_operand_settles_a_conjunction(form, a, b, answer):
    function_of(form.format("tested and a is None and b"))(probe := Probe(), a, b)
    assert probe.answer == [answer]
