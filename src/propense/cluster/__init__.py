"""The executor on Dask distributed. It needs the extra ``cluster``."""
