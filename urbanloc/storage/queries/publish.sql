-- prepare --
create temporary table affected (unit_id bigint primary key, result_id bigint, level int, x int, y int) on commit drop;
create temporary table claim (candidate_id bigint, detection_id bigint, unit_id bigint, rank bigint, size int) on commit drop;
create temporary table chosen (candidate_id bigint primary key, unit_id bigint, object_id bigint) on commit drop;
create temporary table absorbed (object_id bigint primary key, candidate_id bigint) on commit drop;

-- find_affected_tiles --
insert into affected
select distinct unit.id, unit.result_id, unit.level, unit.x, unit.y
from unit changed
join unit on unit.region_id = changed.region_id and unit.stage = 'objects'
    and unit.x between changed.x - 1 and changed.x + 1 and unit.y between changed.y - 1 and changed.y + 1
where changed.region_id = %(region)s and changed.stage = 'objects'
  and changed.published_id is distinct from changed.result_id;

-- find_claims --
-- Every detection that a candidate in or beside those tiles claims. Deeper inside its own tile ranks first.
with nearby as (
    select distinct unit.id, unit.result_id
    from affected
    join unit on unit.region_id = %(region)s and unit.stage = 'objects'
        and unit.x between affected.x - 1 and affected.x + 1 and unit.y between affected.y - 1 and affected.y + 1
), ranked as (
    select candidate.id, nearby.id as unit_id, detections,
        row_number() over (order by inset_m desc, x, y, class) as rank
    from nearby
    join candidate using (result_id)
)
insert into claim select id, unnest(detections), unit_id, rank, cardinality(detections) from ranked;

-- choose_candidates --
-- Two tiles' candidates are one object when they share half of the smaller one's detections.
analyze claim;
with outranked as (
    select mine.candidate_id
    from claim mine
    join claim other on other.detection_id = mine.detection_id and other.rank < mine.rank
    group by mine.candidate_id, other.candidate_id
    having 2 * count(*) >= min(least(mine.size, other.size))
)
insert into chosen (candidate_id, unit_id)
select distinct candidate_id, unit_id
from claim
join affected using (unit_id)
where not exists (select from outranked where outranked.candidate_id = claim.candidate_id);
analyze chosen;

-- inherit_by_detections --
-- Each object goes to the candidate that has most of its sightings. Where several go to one, the oldest id survives.
with heir as (
    select distinct on (sighting.object_id) sighting.object_id, candidate_id
    from claim
    join chosen using (candidate_id)
    join sighting using (detection_id)
    join object on object.id = sighting.object_id
    join affected on affected.unit_id = object.unit_id
    group by sighting.object_id, candidate_id, rank
    order by sighting.object_id, count(*) desc, rank
), oldest as (
    select candidate_id, min(object_id) as object_id from heir group by candidate_id
), inherited as (
    update chosen set object_id = oldest.object_id from oldest where oldest.candidate_id = chosen.candidate_id
)
insert into absorbed select object_id, candidate_id from heir except select object_id, candidate_id from oldest;

-- inherit_by_place --
-- The rest pair with an unclaimed object of their class, withdrawn ones included, when each is the other's nearest.
with pair as (
    select
        chosen.candidate_id, near.id as object_id,
        row_number() over (partition by chosen.candidate_id order by distance, near.id) as for_candidate,
        row_number() over (partition by near.id order by distance, candidate.x, candidate.y) as for_object
    from chosen
    join candidate on candidate.id = chosen.candidate_id
    cross join lateral (
        select object.id, object.status, object.unit_id,
            (object.x - candidate.x) ^ 2 + (object.y - candidate.y) ^ 2 + (st_z(object.geom) - st_z(candidate.geom)) ^ 2
                as distance
        from object
        where point(object.x, object.y) <@ circle(point(candidate.x, candidate.y), %(radius)s)
          and object.region_id = %(region)s and object.class = candidate.class
        offset 0
    ) near
    where chosen.object_id is null
      and (near.status = 'withdrawn' or near.status = 'present' and near.unit_id in (select unit_id from affected))
      and not exists (select from chosen taken where taken.object_id = near.id)
      and not exists (select from absorbed where absorbed.object_id = near.id)
)
update chosen set object_id = pair.object_id
from pair
where pair.candidate_id = chosen.candidate_id and for_candidate = 1 and for_object = 1;

-- write_objects --
with fresh as (
    select candidate_id, nextval(pg_get_serial_sequence('object', 'id')) as object_id
    from (
        select candidate_id from chosen join candidate on candidate.id = candidate_id
        where object_id is null
        order by x, y, class
    ) ordered
), numbered as (
    update chosen set object_id = fresh.object_id from fresh where fresh.candidate_id = chosen.candidate_id
)
insert into object (
    id, region_id, status, unit_id, class, label, x, y, geom, sigma_m, confidence, width_m, depth_m, height_m, above_ground_m,
    facing, sightings, first_seen, last_seen
) overriding system value
select
    coalesce(chosen.object_id, fresh.object_id), %(region)s, 'present', unit_id, class, label, x, y, geom, sigma_m,
    confidence, width_m, depth_m, height_m, above_ground_m, facing, seen.*
from chosen
left join fresh using (candidate_id)
join candidate on candidate.id = chosen.candidate_id
cross join lateral (
    select count(*), min(captured_at), max(captured_at)
    from detection join image on image.id = detection.image_id
    where detection.id = any(candidate.detections)
) seen
on conflict (id) do update set (
    status, unit_id, class, label, x, y, geom, sigma_m, confidence, width_m, depth_m, height_m, above_ground_m, facing,
    sightings, first_seen, last_seen
) = (
    excluded.status, excluded.unit_id, excluded.class, excluded.label, excluded.x, excluded.y, excluded.geom,
    excluded.sigma_m, excluded.confidence, excluded.width_m, excluded.depth_m, excluded.height_m, excluded.above_ground_m,
    excluded.facing, excluded.sightings, excluded.first_seen, excluded.last_seen
);

-- retire_objects --
delete from sighting using object, affected where object.id = sighting.object_id and affected.unit_id = object.unit_id;
update object set status = 'merged', merged_into = chosen.object_id, unit_id = null
from absorbed
join chosen using (candidate_id)
where object.id = absorbed.object_id;
update object set status = 'withdrawn', unit_id = null
from affected
where affected.unit_id = object.unit_id and not exists (select from chosen where chosen.object_id = object.id);

-- write_sightings --
insert into sighting (detection_id, object_id)
select distinct on (detection_id) detection_id, object_id
from claim
join chosen using (candidate_id)
join detection on detection.id = claim.detection_id
order by detection_id, rank
on conflict (detection_id) do nothing;
