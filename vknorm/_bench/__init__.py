"""The benchmark: tensors of real models, timed on the device beside a copy of the same tensor."""
