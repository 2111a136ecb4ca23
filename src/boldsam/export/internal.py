"""What the other packages may use beside the public names. It can change in any release."""

from boldsam.export._save import graph_of, save_with_data
