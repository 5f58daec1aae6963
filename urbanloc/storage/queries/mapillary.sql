-- begin_listing --
select pg_advisory_lock(hashtext('urbanloc.mapillary'));

-- end_listing --
select pg_advisory_unlock(hashtext('urbanloc.mapillary'));

-- tiles --
select tile, etag, digest, coalesce(fresh_until > now(), false) as is_fresh from listed_tile where source_id = %(source)s;

-- remember_tile --
insert into listed_tile values (%(source)s, %(tile)s, %(etag)s, %(digest)s, now() + interval '3 days')
on conflict (source_id, tile) do update
set (etag, digest, fresh_until) = (excluded.etag, excluded.digest, excluded.fresh_until);

-- expire_tiles --
update listed_tile set fresh_until = null where source_id = %(source)s;

-- prepare_listing --
create temporary table incoming_listing (uid text, captured_at timestamptz, organization text) on commit drop;

-- replace_listing --
with new as (
    select distinct on (uid) * from incoming_listing order by uid, ctid desc
), unlisted as (
    delete from listed_image
    where source_id = %(source)s and tile = %(tile)s and %(is_whole)s
      and uid = any(array(
          select uid from listed_image where source_id = %(source)s and tile = %(tile)s except select uid from new
      ))
)
insert into listed_image (source_id, tile, uid, captured_at, organization, outdated)
select %(source)s, %(tile)s, *, (select id from image where (region_id, uid) = (%(region)s, new.uid)) is null
from new
on conflict (source_id, uid) do update set organization = excluded.organization
where listed_image.organization is distinct from excluded.organization;

-- analyze_listing --
analyze (skip_locked) listed_image;

-- begin_check --
-- The time of the last check, if no other is due. It is cleared meanwhile, so that a killed run leaves one due.
with last as (
    select checked_at from source where id = %(source)s
)
update source set checked_at = null where id = %(source)s
returning now() as now, (
    select checked_at from last
    where checked_at > now() - %(interval)s and exists (select from listed_image where source_id = %(source)s offset %(few)s)
) as checked_at;

-- end_check --
update source set checked_at = %(checked_at)s where id = %(source)s;

-- stored --
-- Those that lack the same things come together, so that a batch asks for no more than it needs.
select uid, pose_source = 'gps' as lacks_pose, blob is null as lacks_pixels, has_detections is false as lacks_detections
from image
left join listed_image using (source_id, uid)
where source_id = %(source)s
order by 2, 3, 4, 1;

-- mark_outdated --
update listed_image set outdated = true where source_id = %(source)s and uid = any(%(uids)s);

-- wanted --
select listed.uid, count(*) over () as total
from listed_image listed
left join image on image.region_id = %(region)s and image.uid = listed.uid
where listed.source_id = %(source)s and set_aside is null and (%(among_all)s or outdated)
  and not exists (select from deleted_photo where (region_id, uid) = (%(region)s, listed.uid))
  and (image.id is null or image.source_id = listed.source_id and outdated)
  and coalesce(listed.captured_at >= %(start)s::timestamptz, true)
  and coalesce(listed.captured_at < %(end)s::timestamptz, true)
  and (cardinality(%(organizations)s::text[]) = 0 or organization = any(%(organizations)s::text[]))
  and (cardinality(%(creators)s::text[]) = 0 or coalesce(creator && %(creators)s::text[], true))
order by listed.uid;

-- pixels --
select uid, blob, width, height from image where region_id = %(region)s and uid = any(%(uids)s) and blob is not null;

-- note --
update listed_image
set (captured_at, creator, set_aside, has_detections) = (new.captured_at, new.creator, new.set_aside, new.has_detections),
    outdated = false
from jsonb_populate_recordset(null::listed_image, %(rows)s::jsonb) new
where listed_image.source_id = %(source)s and listed_image.uid = new.uid and listed_image.uid = any(%(uids)s);

-- mark_inspected --
-- An empty list of detections may only mean that Mapillary has not looked yet, unless the rest of the sequence has some.
-- It has no join, because the tables were just filled, and without statistics a join can take cubic time.
insert into inspection (image_id, source_id, classes)
select id, source_id, %(classes)s
from image
where source_id = %(source)s and (%(sequences)s::text[] is null or sequence = any(%(sequences)s)) and (sequence in (
    select sequence from image
    where source_id = %(source)s and (%(sequences)s::text[] is null or sequence = any(%(sequences)s))
      and (select has_detections from listed_image where (source_id, uid) = (image.source_id, image.uid))
)) is true
on conflict do nothing;

-- count_listed --
select count(*) from listed_image where source_id = %(source)s and uid = any(%(uids)s);

-- count_stored --
select count(*) filter (where uid = any(%(uids)s)) as among, count(*) as total from image where source_id = %(source)s;

-- forget --
with noted as (
    update listed_image set set_aside = 'gone' where source_id = %(source)s and uid = any(%(uids)s)
)
delete from image where source_id = %(source)s and uid = any(%(uids)s);

-- has_images --
select exists (
    select from listed_image listed
    join image on image.region_id = %(region)s and image.uid = listed.uid
    where listed.source_id = %(source)s
);
