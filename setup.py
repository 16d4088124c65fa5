from setuptools import find_packages, setup

setup(
    package_dir={"": "lib"},
    packages=find_packages("lib"),
    package_data={"tastemill": ["py.typed", "*/*.yaml", "*/*.lua"]},
)
