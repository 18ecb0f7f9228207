from .filtering import filter_histories as filter_histories
from .inputs import Episodes as Episodes
