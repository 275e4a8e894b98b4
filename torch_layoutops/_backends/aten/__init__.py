"""The ops in ATen calls. Sizes may be symbolic.

These forms serve the devices that have no kernels, export, and a compiler that fuses. For that last
use, each is a gather whose indices are arithmetic on `arange`, so that no table or partial copy
exists. Sums are otherwise scatters, which no compiler fuses, so they have a second form.
"""
