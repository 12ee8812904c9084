# OLD NAME
from stream_learner.join.decoder import JoinDecoder

Stamper = JoinDecoder
