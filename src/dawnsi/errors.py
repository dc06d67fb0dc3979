"""The errors that a user can mend. Each message names the cause and the remedy."""


class InputError(ValueError):
    """A file, an array or a setting cannot be used as given."""


class NotApplicableError(InputError):
    """The measurement is not one that the model can be trusted on."""


class PluginError(InputError):
    """A plug-in that is needed is missing, or fails to import."""


def format_shape(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))
