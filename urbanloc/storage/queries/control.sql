-- prepare --
drop table if exists pg_temp.incoming_control;
create temporary table incoming_control on commit drop as
select name, is_check, x, y, z, geom, image_ids, pixels from control_point with no data;

-- replace --
with removed as (
    delete from control_point
    where source_id = %(source)s and name not in (select name from incoming_control)
    returning 1
), stored as (
    insert into control_point as old (region_id, source_id, name, is_check, x, y, z, geom, image_ids, pixels)
    select %(region)s, %(source)s, * from incoming_control
    on conflict (source_id, name) do update
    set (is_check, x, y, z, geom, image_ids, pixels)
        = (excluded.is_check, excluded.x, excluded.y, excluded.z, excluded.geom, excluded.image_ids, excluded.pixels)
    where (old.is_check, old.x, old.y, old.z, old.image_ids, old.pixels)
        is distinct from (excluded.is_check, excluded.x, excluded.y, excluded.z, excluded.image_ids, excluded.pixels)
    returning name in (select name from control_point where source_id = %(source)s) as was_known
)
select
    count(*) filter (where not was_known) as added,
    count(*) filter (where was_known) as updated,
    (select count(*) from removed) as removed,
    (select count(*) from incoming_control) - count(*) as unchanged
from stored;

-- fixes --
select id, x, y from image where id = any(%(ids)s) and x is not null;

-- marks --
-- All the marks of each point that is marked in a photo inside the bounds.
select point_id, point.is_check, point.x, point.y, point.z, image_id, across, down
from control_mark mark
join control_point point on point.id = point_id
where point_id in (
    select point_id from control_mark
    where region_id = %(region)s and inside(x, y, %(west)s, %(south)s, %(east)s, %(north)s)
)
order by point.name collate "C", point.x, point.y, number;

-- residuals_of --
select point_id, status, marks, east_m, north_m, up_m from control_residual where result_id = %(result)s order by point_id;

-- accuracy --
select
    count(*) filter (where status = 'used') as used,
    count(*) filter (where status = 'checked') as checked,
    sqrt(avg(east_m ^ 2 + north_m ^ 2) filter (where status = 'checked')) as horizontal_m,
    sqrt(avg(up_m ^ 2) filter (where status = 'checked')) as vertical_m,
    sqrt(avg(east_m ^ 2 + north_m ^ 2) filter (where status = 'used')) as used_horizontal_m,
    sqrt(avg(up_m ^ 2) filter (where status = 'used')) as used_vertical_m
from public.control_points
where region = %(region)s;

-- left_out --
select name, role, status, sqrt(horizontal_m ^ 2 + coalesce(up_m, 0) ^ 2) as off_m
from public.control_points
where region = %(region)s and status in ('rejected', 'not_located')
order by name collate "C";
