"""Lets a script change `tvm.driver.tvmc` to `tensmith.driver.tvmc`, and nothing else."""
