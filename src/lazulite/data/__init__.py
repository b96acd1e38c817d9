"""Data sets, the loader that reads them in batches, and the file formats that they come in."""

from lazulite.data import transforms as transforms
from lazulite.data.cifar import read_cifar as read_cifar
from lazulite.data.collate import default_collate as default_collate
from lazulite.data.collate import default_convert as default_convert
from lazulite.data.datasets import ChainDataset as ChainDataset
from lazulite.data.datasets import ConcatDataset as ConcatDataset
from lazulite.data.datasets import Dataset as Dataset
from lazulite.data.datasets import IterableDataset as IterableDataset
from lazulite.data.datasets import StackDataset as StackDataset
from lazulite.data.datasets import Subset as Subset
from lazulite.data.datasets import TensorDataset as TensorDataset
from lazulite.data.deep_images import DeepImage as DeepImage
from lazulite.data.encoder import TableEncoder as TableEncoder
from lazulite.data.folders import DatasetFolder as DatasetFolder
from lazulite.data.folders import ImageFolder as ImageFolder
from lazulite.data.folders import VisionDataset as VisionDataset
from lazulite.data.idx import read_idx as read_idx
from lazulite.data.idx import read_mnist as read_mnist
from lazulite.data.images import find_images as find_images
from lazulite.data.images import read_image as read_image
from lazulite.data.loader import DataLoader as DataLoader
from lazulite.data.sample import FASHION_MNIST_SAMPLE as FASHION_MNIST_SAMPLE
from lazulite.data.samplers import *  # noqa: F403 (it lists its names in `__all__`)
from lazulite.data.splitting import random_split as random_split
from lazulite.data.splitting import split as split
from lazulite.data.standard import CIFAR10 as CIFAR10
from lazulite.data.standard import CIFAR100 as CIFAR100
from lazulite.data.standard import KMNIST as KMNIST
from lazulite.data.standard import MNIST as MNIST
from lazulite.data.standard import FakeData as FakeData
from lazulite.data.standard import FashionMNIST as FashionMNIST
from lazulite.data.table import Table as Table
from lazulite.data.table_files import read_table as read_table
from lazulite.data.transforms import *  # noqa: F403 (it lists its names in `__all__`)
from lazulite.data.workers import WorkerInfo as WorkerInfo
from lazulite.data.workers import get_worker_info as get_worker_info
