"""Downloads a stage's model from an object store to this host's cache, once."""

import logging
import shutil
from pathlib import Path

from filelock import FileLock

from relcascade.config.stages import Precision
from relcascade.errors import UserError
from relcascade.folders import Folder, cache_folder, is_url
from relcascade.weights import model_version


def local_model(location: str, version: str, precision: Precision) -> Path:
    if not is_url(location):
        return Path(location)
    home = cache_folder() / version
    folder, partial = home / location.rsplit("/", 1)[1], home / ".fetching"
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / ".lock"):  # The host's other workers wait here, and then find the model downloaded.
        if not folder.is_dir():
            logging.getLogger(__name__).info("Fetching %s", location)
            shutil.rmtree(partial, ignore_errors=True)
            Folder(partial).copy_from(Folder(location))
            if model_version(Folder(partial).digests(), precision) != version:
                raise UserError(
                    f"{location} is not as it was built. Restore its files. Or delete them, and run `relcascade train` "
                    "and `relcascade calibrate`."
                )
            partial.rename(folder)
    return folder
