"""From raw scores to likelihood ratios.

``trial_lists`` draws trials among speakers that are held out. Once scored, they are
``held_out_trials``, from which the ``calibrator`` learns.
"""
