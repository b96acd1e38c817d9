"""Networks that are ready to use, and the models that `lazulite train` saves."""

from lazulite.models.classifier import ImageClassifier as ImageClassifier
from lazulite.models.efficientnet import efficientnet_v2 as efficientnet_v2
from lazulite.models.encoders import TextEncoder as TextEncoder
from lazulite.models.encoders import text_encoder as text_encoder
from lazulite.models.language import LanguageModel as LanguageModel
from lazulite.models.language import language_model as language_model
from lazulite.models.predictor import Predictor as Predictor
from lazulite.models.predictor import load_predictor as load_predictor
from lazulite.models.residual import resnet as resnet
from lazulite.models.table_training import fit_table_network as fit_table_network
from lazulite.models.tabm import PiecewiseLinear as PiecewiseLinear
from lazulite.models.tabm import TableNetwork as TableNetwork
from lazulite.models.tabm import TabM as TabM
