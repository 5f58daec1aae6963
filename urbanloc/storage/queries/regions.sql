-- find --
select id, name, prefix::text, crs, height_reference, st_asbinary(area) as area_wkb, settings
from region
where name = %(name)s;

-- names --
select name from region order by name;

-- ensure --
insert into region (name, crs, area)
values (%(name)s, %(crs)s, st_multi(st_geomfromwkb(%(area)s, 4326)))
on conflict (name) do update set crs = coalesce(region.crs, excluded.crs);

-- set_settings --
update region set settings = %(settings)s where id = %(region)s;

-- set_height_reference --
update region set height_reference = %(height_reference)s where id = %(region)s;

-- remove --
delete from region where id = %(region)s;

-- remove_if_empty --
delete from region where name = %(name)s and not exists (select from source where region_id = region.id);

-- describe --
select
    name,
    crs,
    height_reference,
    case when extent is not null then array[st_xmin(extent), st_ymin(extent), st_xmax(extent), st_ymax(extent)] end
        as bbox,
    (select count(*) from source where region_id = region.id) as sources,
    (select count(*) from image where region_id = region.id) as images,
    (select count(*) from public.cameras where cameras.region = region.name and pose_source = 'sfm') as posed,
    (select coalesce(sum(objects), 0)::bigint from cell where zoom = 0 and region_id = region.id) as objects,
    (select max(finished_at) from build where region_id = region.id) as built_at
from region
cross join lateral (
    select coalesce(area::box2d, (select st_extent(extent) from source where region_id = region.id)) as extent
) covered
where name = %(name)s;

-- sources --
select id, kind, location, options, read_at, folder_id, held from source where region_id = %(region)s order by id;

-- remove_source --
delete from source where region_id = %(region)s and id = %(source)s returning id;
