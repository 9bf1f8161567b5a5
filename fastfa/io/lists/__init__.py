"""The lists that name recordings: trials, scores, labels and RTTM."""
