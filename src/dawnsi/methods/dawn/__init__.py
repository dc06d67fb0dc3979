"""The default method: a flow on the residual, in three forms that suit different operators."""
