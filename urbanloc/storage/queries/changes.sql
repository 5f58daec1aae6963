-- These read the temporary tables of publish.sql, once the objects are written.

-- is_first_map --
select not exists (select from object where region_id = %(region)s);

-- retract --
-- A change stays when the old photos that showed it are removed, but not when the photos now say otherwise.
delete from change using absorbed where absorbed.object_id = change.object_id;
with retracted as (
    delete from change
    using chosen, candidate, object
    where chosen.object_id = change.object_id and candidate.id = chosen.candidate_id and object.id = change.object_id
      and case kind
          when 'gone' then object.status = 'present'
          when 'withdrawn' then true
          when 'appeared' then not changes ? 'appeared' and object.first_seen < before_at + interval '1 hour'
          when 'moved' then object.last_seen < after_at - interval '1 hour'
              or not changes ? 'moved' and object.first_seen < before_at + interval '1 hour'
      end
    returning change.object_id, kind, object.last_seen > after_at as is_seen_since
)
insert into fresh select distinct object_id from retracted where kind = 'gone' and is_seen_since on conflict do nothing;

-- record --
-- Each change is recorded once, by the first build that shows it. Moves at different times are different changes.
with shown_by_photos as (
    select
        object_id, key as kind, from_lon, from_lat, distance_m, to_timestamp(before_at) as before_at,
        to_timestamp(after_at) as after_at
    from chosen
    join candidate on candidate.id = chosen.candidate_id
    cross join jsonb_each(changes)
    cross join jsonb_to_record(value) as (from_lon float8, from_lat float8, distance_m float8, before_at float8, after_at float8)
    where key = 'gone' or confidence >= 0.5
), news as (
    select * from shown_by_photos new
    where not exists (
        select from change
        where change.object_id = new.object_id and change.kind = new.kind
          and (new.kind <> 'moved' or change.after_at > new.before_at)
    )
    union all
    select object_id, 'found', null, null, null, null, null
    from fresh
    where not %(is_first)s and not exists (select from shown_by_photos new where new.object_id = fresh.object_id)
)
insert into change (
    region_id, object_id, build_id, kind, class, label, geom, from_lon, from_lat, distance_m, before_at, after_at
)
select
    %(region)s, news.object_id, %(build)s, kind, coalesce(verdict.class, object.class),
    coalesce(verdict.label, object.label), object.geom, from_lon, from_lat, distance_m, before_at, after_at
from news
join object on object.id = news.object_id
left join verdict on verdict.object_id = news.object_id
order by news.object_id, after_at;

-- record_departures --
-- Those that have gone from the street have their row already. A confirmed object's row shows once it is reset.
insert into change (region_id, object_id, build_id, kind, class, label, geom, before_at, reason)
select
    region_id, id, %(build)s, status, class, label, geom, last_seen,
    case status when 'merged' then 'it is the same as object ' || merged_into else %(reason)s end
from earlier
join object using (id)
where status in ('withdrawn', 'merged') and not exists (select from change where (object_id, kind) = (object.id, status))
order by id;
