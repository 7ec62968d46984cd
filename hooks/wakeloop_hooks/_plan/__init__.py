from ._hook import plan_execute_monitor
from ._roles import compress, evaluate, execute_step, plan

__all__ = ["compress", "evaluate", "execute_step", "plan", "plan_execute_monitor"]
