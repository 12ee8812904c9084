from stream_learner.learners.common.platt import PlattScaling

Calibration = PlattScaling  # OLD NAME
