-- middle --
select coalesce(st_x(middle), 0) as lon, coalesce(st_y(middle), 0) as lat
from (select st_pointonsurface(st_collect(st_centroid(extent))) as middle from source where region_id = %(region)s) data;

-- reserve_id --
-- Gives the id for a photo's row, and deletes the row that it replaces, if there is one.
with replaced as (delete from localization where id = %(replaced)s::bigint)
select nextval(pg_get_serial_sequence('localization', 'id'));
