"""Turning a user's float model into a binary one."""

from boldsam.nn.conversion._convert import convert
from boldsam.nn.conversion._report import ConversionReport
from boldsam.nn.conversion._survey import copy_of, run_example
from boldsam.nn.conversion.twins import converted_like
