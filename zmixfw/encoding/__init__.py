"""What each column holds, and the one map from the user's numbers X to the numbers Z that kernels see."""

from zmixfw.encoding.finding import Finding
from zmixfw.encoding.model import EncodedModel
from zmixfw.encoding.table import EncodedSurvey, Encoding

__all__ = ["EncodedModel", "EncodedSurvey", "Encoding", "Finding"]
