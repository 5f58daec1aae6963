-- middle --
select coalesce(st_x(middle), 0) as lon, coalesce(st_y(middle), 0) as lat
from (select st_pointonsurface(st_collect(st_centroid(extent))) as middle from source where region_id = %(region)s) data;
