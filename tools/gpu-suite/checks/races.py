"""What is asked of a planted race, whichever program holds it."""

from harness.verdict import Verdict

FINDING_OF = {"alloc-race": "alloc-not-ordered", "free-race": "free-not-ordered"}
ROUNDS = 200
LEAST_WRONG_BARE = 190


def expect_repaired(verdict: Verdict, race: str, rounds: int, bare: int, repaired: int) -> None:
    """A repair shows something only if the race is reliable without it."""
    verdict.note(f"{race}: {bare}/{rounds} wrong bare, {repaired} repaired")
    verdict.expect(rounds == ROUNDS, f"{race} ran {rounds} rounds, not {ROUNDS}")
    verdict.expect(bare >= LEAST_WRONG_BARE, f"{race} is unreliable: under {LEAST_WRONG_BARE} bare")
    verdict.expect(repaired == 0, f"{race} is still wrong when repaired")
