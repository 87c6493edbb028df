# The first cell of a Kaggle or Colab notebook, before anything imports torch. Turn the internet on.
# Add archpin's repository to the notebook as a dataset, and put its path here.
import subprocess
import sys

subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "/kaggle/input/archpin"], check=True)
subprocess.run([sys.executable, "-m", "archpin", "install", "torch", "torchvision"], check=True)
