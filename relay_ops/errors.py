"""The errors that a user's input can cause."""


class Error(Exception):
    """The base of every error that a user's input can cause."""


class ProgramError(Error):
    """A program, or the file that holds it, is malformed, ill-typed or not supported."""


class InputError(Error):
    """The inputs of a call are not ones that the model can take."""


class BuildError(Error):
    """This machine cannot build or load the module that was asked for."""
