"""The run for cron. The package is not called ``daily``, since that is the public function."""
