-- model_stamp --
-- Changes with the buildings and the ground that they stand on. No row if there are no buildings.
select concat_ws(
    ':', count(*), sum(digest), (select sum(digest) from raster_tile where region_id = %(region)s and layer = 'ground')
)
from building
where region_id = %(region)s
having count(*) > 0;
