from .delimited import open_delimited as open_delimited
from .frames import open_frame as open_frame
from .json_records import is_json as is_json
from .json_records import open_json as open_json
from .workbooks import open_workbook as open_workbook
