"""Records how far a long decision has got, in its outcome until there is a real one."""

from governance.models import Decision


def report(decision: Decision, done: int, total: int) -> None:
    applying = Decision.objects.filter(id=decision.id, state=Decision.State.APPLYING)
    applying.update(outcome={"done": done, "total": total})
