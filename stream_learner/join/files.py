# OLD NAME
from stream_learner.join.file_join import FileJoin

__all__ = ["FileJoin"]
