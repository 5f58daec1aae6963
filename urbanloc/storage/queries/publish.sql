-- is_due --
select exists (
    select from unit where region_id = %(region)s and stage = 'objects' and published_id is distinct from result_id
);

-- prepare --
create temporary table affected (unit_id bigint primary key, is_changed boolean, level int, x int, y int) on commit drop;
create temporary table rival (candidate_id bigint, unit_id bigint, x int, y int, rank bigint, size int) on commit drop;
create temporary table claim (candidate_id bigint, detection_id bigint) on commit drop;
create temporary table chosen (candidate_id bigint primary key, unit_id bigint, object_id bigint unique) on commit drop;
create temporary table share (detection_id bigint, candidate_id bigint, object_id bigint) on commit drop;
create temporary table settled (candidate_id bigint primary key, object_id bigint unique) on commit drop;
create temporary table shown (detection_id bigint primary key, candidate_id bigint, object_id bigint) on commit drop;
create temporary table seen (
    candidate_id bigint primary key, sightings int, first_seen timestamptz, last_seen timestamptz
) on commit drop;
create temporary table fresh (object_id bigint primary key) on commit drop;
create temporary table absorbed (object_id bigint primary key, candidate_id bigint) on commit drop;
create temporary table earlier (id bigint primary key, x float8, y float8, sigma_m float8) on commit drop;

-- find_affected_tiles --
insert into affected
select distinct unit.id, unit.published_id is distinct from unit.result_id, unit.level, unit.x, unit.y
from unit changed
join unit on unit.region_id = changed.region_id and unit.stage = 'objects' and unit.level = changed.level
    and unit.x between changed.x - 1 and changed.x + 1 and unit.y between changed.y - 1 and changed.y + 1
where changed.region_id = %(region)s and changed.stage = 'objects'
  and changed.published_id is distinct from changed.result_id;

-- remember_objects --
analyze affected;
insert into earlier
select shown.id, shown.x, shown.y, shown.sigma_m
from affected
join object using (unit_id)
cross join lateral (select * from reviewed_object where id = object.id offset 0) shown;

-- find_rivals --
-- The candidates in or beside those tiles. The deeper inside its own tile, the better a candidate ranks.
with nearby as (
    select distinct unit.id, unit.result_id, unit.x, unit.y
    from affected
    join unit on unit.region_id = %(region)s and unit.stage = 'objects' and unit.level = affected.level
        and unit.x between affected.x - 1 and affected.x + 1 and unit.y between affected.y - 1 and affected.y + 1
)
insert into rival
select
    candidate.id, nearby.id, nearby.x, nearby.y,
    row_number() over (order by inset_m desc, candidate.x, candidate.y, st_z(geom), class), cardinality(detections)
from nearby
join candidate using (result_id);

-- choose_candidates --
-- Two tiles' candidates are one object when they share half of the smaller one's detections.
analyze affected, rival;
insert into claim select candidate_id, unnest(detections) from rival join candidate on candidate.id = candidate_id;
analyze claim;
with overlap as (
    select a.candidate_id as mine, b.candidate_id as other, count(*) as shared
    from claim a
    join claim b on b.detection_id = a.detection_id and b.candidate_id <> a.candidate_id
    group by 1, 2
), outranked as (
    select mine.candidate_id
    from overlap
    join rival mine on mine.candidate_id = overlap.mine
    join rival other on other.candidate_id = overlap.other
    where other.rank < mine.rank and 2 * shared >= least(mine.size, other.size)
      and abs(other.x - mine.x) <= 1 and abs(other.y - mine.y) <= 1
)
insert into chosen (candidate_id, unit_id)
select candidate_id, unit_id
from rival
join affected using (unit_id)
where not exists (select from outranked where outranked.candidate_id = rival.candidate_id);
analyze chosen;

-- share_out_detections --
-- A detection shows one object: the best ranked that claims it. `object_id` is the one in these tiles that it shows now.
-- Here and below, `offset 0` holds a lookup to its index. The planner would rather scan the whole region's rows.
insert into share
select detection_id, candidate_id, object_id
from (
    select distinct on (detection_id) detection_id, candidate_id
    from claim
    join chosen using (candidate_id)
    join rival using (candidate_id)
    order by detection_id, rank
) best
left join (
    select sighting.*
    from affected
    join object using (unit_id)
    cross join lateral (select * from sighting where object_id = object.id offset 0) sighting
) sighting using (detection_id);
analyze share;

-- settle_unchanged --
-- Most candidates of a tile that is only beside a change are on the map already, with the very same sightings.
insert into settled
select candidate_id, object.id
from (
    select candidate_id, min(object_id) as object_id, count(*) as sightings
    from share
    group by candidate_id
    having count(object_id) = count(*) and min(object_id) = max(object_id)
) whole
join chosen using (candidate_id)
join affected using (unit_id)
join candidate on candidate.id = candidate_id
join object on object.id = whole.object_id
where not is_changed
  and (object.unit_id, object.sightings, object.x, object.y) = (chosen.unit_id, whole.sightings, candidate.x, candidate.y);
analyze settled;
update chosen set object_id = settled.object_id from settled where settled.candidate_id = chosen.candidate_id;

-- find_sightings --
-- Those of the other candidates, without detections that have been deleted, or that a tile which is left alone has.
with found as materialized (
    select share.*, image.captured_at
    from (select * from share where not exists (select from settled where candidate_id = share.candidate_id) order by 1) share
    cross join lateral (
        select captured_at from detection join image on image.id = image_id where detection.id = detection_id offset 0
    ) image
    where object_id is not null or not exists (
        select from sighting
        join object on object.id = sighting.object_id
        where sighting.detection_id = share.detection_id and unit_id is not null
        offset 0
    )
), summed as (
    insert into seen select candidate_id, count(*), min(captured_at), max(captured_at) from found group by candidate_id
)
insert into shown select detection_id, candidate_id, object_id from found;
analyze shown, seen;
delete from chosen where object_id is null and not exists (select from seen where seen.candidate_id = chosen.candidate_id);

-- inherit_by_detections --
-- Each object goes to the candidate that has most of its sightings, if those are half of either's. Where several go to
-- one, the oldest id survives. Rays also pass through other things, so an id goes far only with nearly all its sightings,
-- and not to a candidate that stands where another of those objects stood, unless the photos show a move.
with best as (
    select distinct on (object.id)
        object.id as object_id, candidate_id, count(*) as shared, size, object.sightings, object.x, object.y
    from shown
    join rival using (candidate_id)
    join object on object.id = shown.object_id
    group by object.id, candidate_id, rank, size
    having 2 * count(*) >= least(size, object.sightings)
    order by object.id, count(*) desc, rank
), judged as (
    select best.*,
        point(best.x, best.y) <-> point(candidate.x, candidate.y) <= %(farthest)s or changes ? 'moved'
            or exists (select from change where (object_id, kind) = (best.object_id, 'moved')) as is_near
    from best
    join candidate on candidate.id = candidate_id
), heir as (
    select object_id, candidate_id
    from (select *, bool_or(is_near) over (partition by candidate_id) as has_near from judged) judged
    where is_near or not has_near and (shared = sightings or 4 * shared >= 3 * greatest(size, sightings))
), oldest as (
    select candidate_id, min(object_id) as object_id from heir group by candidate_id
), inherited as (
    update chosen set object_id = oldest.object_id from oldest where oldest.candidate_id = chosen.candidate_id
)
insert into absorbed select object_id, candidate_id from heir except select object_id, candidate_id from oldest;

-- analyze_heirs --
analyze chosen, absorbed;

-- inherit_by_place --
-- The rest pair with an unclaimed object of their class, withdrawn ones included, when each is the other's nearest.
-- Heights are compared above the ground, since altitudes change with the drives that there are.
-- What was put up where another has gone is a new object. A rejected object comes last and reaches least far, so that
-- its rejection does not pass to a true neighbour. An added object that has yet to be found has had its turn.
with pair as (
    select
        chosen.candidate_id, near.id as object_id,
        row_number() over (partition by chosen.candidate_id order by cost, near.id) as for_candidate,
        row_number() over (partition by near.id order by cost, rank) as for_object
    from (select * from chosen where object_id is null offset 0) chosen
    join rival using (candidate_id)
    join seen using (candidate_id)
    join candidate on candidate.id = chosen.candidate_id
    cross join lateral (
        select object.id, object.status, object.unit_id, object.sigma_m, object.last_seen, is_rejected,
            point(object.x, object.y) <-> point(candidate.x, candidate.y) as distance,
            (object.x - candidate.x) ^ 2 + (object.y - candidate.y) ^ 2
                + coalesce(object.above_ground_m - candidate.above_ground_m, 0) ^ 2
                + (object.label <> candidate.label)::int + %(farthest)s ^ 2 * (is_rejected is true)::int as cost
        from object
        left join verdict on verdict.object_id = object.id
        where point(object.x, object.y) <@ circle(point(candidate.x, candidate.y), %(farthest)s)
          and object.region_id = %(region)s and object.class = candidate.class and object.sightings > 0
        offset 0
    ) near
    where distance ^ 2 <= greatest(%(near)s ^ 2, near.sigma_m ^ 2 + candidate.sigma_m ^ 2)
      and (near.is_rejected is not true or distance <= %(near)s)
      and near.status <> 'merged' and (near.unit_id is null or near.unit_id in (select unit_id from affected))
      and (near.status <> 'gone' or candidate.changes ? 'gone' or seen.first_seen <= near.last_seen)
      and not exists (select from chosen taken where taken.object_id = near.id)
      and not exists (select from absorbed where absorbed.object_id = near.id)
)
update chosen set object_id = pair.object_id
from pair
where pair.candidate_id = chosen.candidate_id and for_candidate = 1 and for_object = 1;

-- number_new_objects --
-- A doubtful thing that has gone matters only if it was on the map.
delete from chosen using candidate where candidate.id = candidate_id and object_id is null and confidence < 0.5;
with numbered as (
    select candidate_id, nextval(pg_get_serial_sequence('object', 'id')) as object_id
    from (
        select candidate_id from chosen join candidate on candidate.id = candidate_id
        where object_id is null
        order by x, y, st_z(geom), class
    ) ordered
), noted as (
    insert into fresh select object_id from numbered
)
update chosen set object_id = numbered.object_id from numbered where numbered.candidate_id = chosen.candidate_id;
analyze chosen, fresh;

-- write_objects --
insert into object (
    id, region_id, status, unit_id, class, label, x, y, geom, sigma_m, confidence, width_m, depth_m, height_m,
    above_ground_m, facing, sightings, first_seen, last_seen
) overriding system value
select
    object_id, %(region)s, case when changes ? 'gone' then 'gone' else 'present' end, unit_id, class, label, x, y, geom,
    sigma_m, confidence, width_m, depth_m, height_m, above_ground_m, facing, sightings, first_seen, last_seen
from chosen
join candidate on candidate.id = chosen.candidate_id
join seen using (candidate_id)
order by unit_id -- Neighbours then share pages, which spatial queries read far fewer of.
on conflict (id) do update set (
    status, unit_id, class, label, x, y, geom, sigma_m, confidence, width_m, depth_m, height_m, above_ground_m, facing,
    sightings, first_seen, last_seen
) = (
    excluded.status, excluded.unit_id, excluded.class, excluded.label, excluded.x, excluded.y, excluded.geom,
    excluded.sigma_m, excluded.confidence, excluded.width_m, excluded.depth_m, excluded.height_m,
    excluded.above_ground_m, excluded.facing, excluded.sightings, excluded.first_seen, excluded.last_seen
)
where object is distinct from excluded;

-- drop_sightings --
delete from shown using chosen, candidate
where chosen.candidate_id = shown.candidate_id and candidate.id = chosen.candidate_id and confidence < 0.5;
delete from sighting
where detection_id = any(array(
    select detection_id
    from affected
    join object using (unit_id)
    cross join lateral (select * from sighting where object_id = object.id offset 0) sighting
    where not exists (select from settled where settled.object_id = object.id)
      and not exists (
          select from shown join chosen using (candidate_id, object_id) where shown.detection_id = sighting.detection_id
      )
));

-- add_sightings --
-- In batches, since the server keeps a statement's pending checks of foreign keys in memory.
with batch as (
    select * from shown where detection_id > %(after)s order by detection_id limit %(most)s
), added as (
    insert into sighting (detection_id, object_id)
    select detection_id, chosen.object_id
    from batch
    join chosen using (candidate_id)
    where batch.object_id is distinct from chosen.object_id
    on conflict (detection_id) do nothing
)
select max(detection_id) from batch;

-- retire_objects --
update object set status = 'merged', merged_into = chosen.object_id, unit_id = null
from absorbed
join chosen using (candidate_id)
where object.id = absorbed.object_id;
update object set merged_into = chosen.object_id
from absorbed
join chosen using (candidate_id)
where object.merged_into = absorbed.object_id;
update object set status = case status when 'gone' then 'gone' else 'withdrawn' end, unit_id = null
from affected
where affected.unit_id = object.unit_id and not exists (select from chosen where chosen.object_id = object.id);

-- count_objects --
select coalesce(sum(objects), 0)::bigint from cell where zoom = 0 and region_id = %(region)s;

-- count_changes --
select
    count(*) filter (where shown.id is null) as removed,
    count(*) filter (where object.status = 'merged') as merged,
    count(*) filter (where distance > %(moved)s) as moved,
    count(*) filter (where distance > greatest(%(displaced)s, 3 * earlier.sigma_m)) as displaced
from earlier
join object using (id)
left join lateral (
    select id, point(x, y) <-> point(earlier.x, earlier.y) as distance from reviewed_object where id = earlier.id offset 0
) shown on true;
