from stream_learner.core.hashing import uniform
from stream_learner.features.scaling import CLIP, clipped


def test_python_can_call_a_helper_of_kernels():
    assert (clipped(1.5), clipped(-1e9)) == (1.5, -CLIP)
    assert 0 <= uniform(3, 4) == uniform(3, 4) < 1
