class Error(Exception):
    """Bad input or a failed operation. The message names what failed, the cause and the next step."""

    __module__ = "planish"


class UsageError(Error):
    """An argument is malformed, or arguments contradict each other."""

    __module__ = "planish"


class BudgetError(Error):
    """No model fits the budget. The message says what would."""

    __module__ = "planish"
