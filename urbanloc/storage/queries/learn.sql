-- plan --
-- One unit, if there is something to learn and a photo to use it on. Each training has every photo searched again.
-- So a region of over 500 photos keeps its last fingerprint until there is a review for each 500 of them, or its
-- labelled boxes have doubled or halved, or its classes or pictures of signs have changed.
with photo as not materialized (
    select id, uid from image
    where region_id = %(region)s and blob is not null and x is not null and %(detector)s <> 'none' and %(learn)s <> 'never'
), searched as materialized (
    select class, sum(photos)::bigint as photos
    from (
        select lists, count(*) as photos
        from (
            select array_agg(classes::text) as lists
            from photo
            join inspection on image_id = photo.id and source_id is not null
            group by image_id
        ) photo
        group by lists
    ) alike
    cross join lateral (select distinct unnest(list::text[]) as class from unnest(lists) list) named
    group by class
), wanted as materialized (
    select class, coalesce(photos, 0) as labelled, (select count(*) from photo) - coalesce(photos, 0) as unlabelled
    from unnest(%(classes)s::text[]) class
    left join searched using (class)
), given as materialized (
    select
        class, count(*) as boxes, sum(hashtextextended(detection.uid || photo.uid, 0)) as digest,
        count(*) >= 40 and labelled >= 24 and unlabelled >= 10 as is_enough,
        class = 'traffic_sign' and bool_or(is_sign_type(label)) as has_types
    from wanted
    join detection using (class)
    join photo on photo.id = image_id
    where source_id is not null and unlabelled > 0 and (select bool_or(labelled > 0 and unlabelled > 0) from wanted)
    group by class, labelled, unlabelled
), reviewed as (
    select
        sum(hashtextextended(concat(image_uid, box, class, label, kind), 0)) as digest,
        count(distinct object_id) filter (where kind not in ('standing', 'duplicate')) as objects,
        bool_or(
            kind = 'added' or kind = 'confirmed' and class = 'traffic_sign' and is_sign_type(label)
            or kind = 'rejected' and class in (select class from wanted where unlabelled > 0)
        ) as teach
    from example
    join photo on photo.uid = image_uid
    where region_id = %(region)s and kind <> 'duplicate'
), today as (
    select jsonb_strip_nulls(jsonb_build_object(
        'classes', (select jsonb_agg(class order by class) from given where is_enough),
        'boxes', (select sum(boxes) from given where is_enough or has_types),
        'labels', (select sum(digest) from given where is_enough or has_types),
        'reviews', (select objects from reviewed where teach),
        'examples', (select digest from reviewed where teach),
        'pictures', (select sum(hashtextextended(label || right(blob, 64), 0)) from sign_picture where region_id = %(region)s)
    )) as inputs
), last as (
    select built_from - array(select jsonb_object_keys(%(constants)s::jsonb)) as inputs
    from unit
    where region_id = %(region)s and stage = 'learn' and built_from @> %(constants)s
), chosen as (
    select case
        when %(learn)s = 'always' or (select count(*) from photo) <= 500 * greatest(1, abs(now.reviews - was.reviews))
            or (now.classes, now.pictures) is distinct from (was.classes, was.pictures)
            or now.boxes > 2 * was.boxes or 2 * now.boxes < was.boxes
        then today.inputs
        else last.inputs
    end as inputs
    from today
    left join last on true,
    lateral (
        select today.inputs -> 'classes' as classes, today.inputs -> 'pictures' as pictures,
            coalesce((today.inputs -> 'boxes')::bigint, 0) as boxes, coalesce((today.inputs -> 'reviews')::bigint, 0) as reviews
    ) now,
    lateral (
        select last.inputs -> 'classes' as classes, last.inputs -> 'pictures' as pictures,
            coalesce((last.inputs -> 'boxes')::bigint, 0) as boxes, coalesce((last.inputs -> 'reviews')::bigint, 0) as reviews
    ) was
    where today.inputs <> '{}'
)
select inputs from chosen where inputs is not null and exists (select from photo);

-- labelled_photos --
-- A sample of the labelled photos, which takes turns among the classes, in the order in which they were taken.
with labelled as (
    select image.id, image.uid, array_agg(distinct class) as searched
    from image
    join inspection on image_id = image.id and inspection.source_id is not null, unnest(classes) class
    where region_id = %(region)s and blob is not null and x is not null and class = any(%(classes)s)
    group by image.id
), ranked as (
    select id, searched, row_number() over (partition by class order by md5(uid)) as turn
    from labelled
    left join lateral (
        select distinct class from detection where image_id = labelled.id and source_id is not null and class = any(searched)
    ) shown on true
), chosen as (
    select id, searched from ranked join labelled using (id, searched)
    group by id, searched, uid
    order by min(turn), md5(uid)
    limit %(most)s
)
select id, blob, width, height, camera_model, camera_params, searched
from chosen
join image using (id)
order by sequence collate "C", captured_at, name collate "C", uid collate "C";

-- boxes --
select class as name, box
from detection
where image_id = %(image)s and source_id is not null and class = any(%(classes)s)
order by uid collate "C";

-- examples --
-- The boxes of reviewed objects. Those of a class and kind that has very many are a sample.
select object_id, image_uid, blob, camera_model, width, height, box, class as name, label, kind
from (
    select example.*, blob, camera_model, width, height,
        row_number() over (partition by class, kind order by md5(image_uid || box::text)) as turn
    from example
    join image on (image.region_id, image.uid) = (example.region_id, image_uid)
    where example.region_id = %(region)s and blob is not null and x is not null and kind <> 'duplicate'
) example
where turn <= %(most)s
order by image_uid collate "C", box, class, kind;

-- typed_signs --
-- Signs whose type a person or a source gave. The types take turns, and people's come first.
-- Where there are pictures, a source's labels count only if they are among their codes.
with typed as (
    select image.uid, blob, camera_model, box, label, 0 as origin
    from example
    join image on (image.region_id, image.uid) = (example.region_id, image_uid)
    where example.region_id = %(region)s and class = 'traffic_sign' and kind in ('added', 'confirmed')
    union all
    select image.uid, blob, camera_model, box, label, 1
    from detection
    join image on image.id = image_id
    where region_id = %(region)s and class = 'traffic_sign' and detection.source_id is not null
      and (box[4] - box[2]) * height >= %(min_px)s
      and coalesce(label = any((select array_agg(label) from sign_picture where region_id = %(region)s)::text[]), true)
), chosen as (
    select * from typed
    where blob is not null and is_sign_type(label)
    order by row_number() over (partition by label order by origin, md5(uid || box::text)), md5(uid || box::text)
    limit %(most)s
)
select blob, camera_model, box, label from chosen order by uid collate "C", box, label collate "C";

-- pictures --
select label, blob from sign_picture where region_id = %(region)s order by label collate "C", blob;

-- current --
select blob, summary
from unit
join result on result.id = unit.result_id
where region_id = %(region)s and stage = 'learn';

-- unit --
select wanted, built_from from unit where region_id = %(region)s and stage = 'learn';

-- count_photos --
select count(*) from image where region_id = %(region)s and blob is not null and x is not null;

-- has_examples --
select exists (select from example where region_id = %(region)s);

-- has_added --
select exists (select from example where region_id = %(region)s and kind = 'added');
