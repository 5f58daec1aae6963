-- find --
-- The object that an id stands for now, after any merges, and where it is on the map.
with recursive line as (
    select id, merged_into from object where id = %(object)s and region_id = %(region)s
    union
    select object.id, object.merged_into from line join object on object.id = line.merged_into
)
select
    object.id, coalesce(verdict.class, object.class) as kind, coalesce(verdict.x, object.x) as x,
    coalesce(verdict.y, object.y) as y, st_z(coalesce(verdict.geom, object.geom)) as alt,
    object.x as seen_x, object.y as seen_y
from line
join object using (id)
left join verdict on verdict.object_id = object.id
where line.merged_into is null;

-- hold --
-- Waits for a build that is publishing it, and keeps a later one from merging it meanwhile. Reviews take turns.
select merged_into is null from object where id = %(object)s for no key update;

-- classes_in_use --
select class as name from object where region_id = %(region)s
union
select class from asset where region_id = %(region)s
union
select unnest(classes) from inspection join source on source.id = source_id where region_id = %(region)s
union
select class from reviewed_object where region_id = %(region)s;

-- add --
insert into review (object_id, applies_to, action, class, label, x, y, geom, sigma_m, reviewer, note)
values (
    %(object)s, %(object)s, %(action)s, %(class)s, %(label)s, %(x)s, %(y)s, %(geom)s, %(sigma_m)s, %(reviewer)s, %(note)s
);
