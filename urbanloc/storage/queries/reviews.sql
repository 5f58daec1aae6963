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
insert into review (
    object_id, applies_to, action, class, label, x, y, geom, sigma_m, reviewer, note, other_id, change_id, part_of,
    attributes, twins
)
values (
    %(object)s, %(object)s, %(action)s, %(class)s, %(label)s, %(x)s, %(y)s, %(geom)s, %(sigma_m)s, %(reviewer)s, %(note)s,
    %(other_id)s, %(change_id)s, %(part_of)s, %(attributes)s,
    case %(action)s when 'merge' then array[%(other_id)s::bigint] else '{}' end
)
returning id;

-- set_other --
update review set other_id = %(other)s where id = %(review)s;

-- is_on_map --
select exists (select from reviewed_object where id = %(object)s);

-- attributes --
select attributes from object_attributes where object_id = %(object)s;

-- with_parts --
-- A review, and then those that came with it and are still in force.
select review.id, applies_to, action, in_force
from review
join object on object.id = applies_to
where region_id = %(region)s and (review.id = %(review)s or part_of = %(review)s and in_force)
order by review.id <> %(review)s, review.id;

-- undo --
with undone as (
    update review set in_force = false where id = %(review)s and in_force returning *
)
insert into review (object_id, applies_to, action, undoes, reviewer, note, in_force)
select object_id, applies_to, 'undo', id, %(reviewer)s, %(note)s, false from undone
returning id;

-- standing --
-- The action that an object's reviews now amount to.
select coalesce((
    select case when is_rejected then (
        select action from review
        where applies_to = %(object)s and in_force and action in ('reject', 'merge') order by id desc limit 1
    ) else 'confirm' end
    from verdict where object_id = %(object)s
), 'reset');
