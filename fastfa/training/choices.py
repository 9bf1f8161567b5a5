"""The values that each named option may take. The command line reads them without Numba."""

CHOICES = {
    "covariance": ("diag", "whitened", "full"),
    "network_kind": ("wespeaker", "3d-speaker", "waveform"),
    "lvm_solver": ("exact", "rows"),
    "lvm_backend": ("tied", "bank", "supervector"),
    "reduction": ("none", "lda", "wccn", "hlda", "shlda", "uhlda"),
    "scoring": ("plda", "cosine"),
    "residual": ("diag", "full"),
}
