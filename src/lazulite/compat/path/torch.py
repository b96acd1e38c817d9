"""What a child process finds as `torch`, once `install` has put this folder on its path."""

from lazulite.compat.importing import take_over

take_over(__name__)
