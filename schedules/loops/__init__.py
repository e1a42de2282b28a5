"""Writing loops for any target: the TIR builder, evaluators of TE, epilogues and plain loops."""
