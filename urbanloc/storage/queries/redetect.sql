-- plan --
-- The photos in which the region's own model has something to search for, or a box to judge.
-- Templates skip those that `detect` skipped for adding no view.
with learned as materialized (
    select
        digest, jsonb_array_length(summary -> 'adds') > 0 as adds, (summary -> 'sign_types')::int > 0 as labels,
        array(select jsonb_array_elements_text(summary -> 'replaces')) as replaces,
        array(select jsonb_array_elements_text(summary -> 'rejects')) as rejects
    from unit
    join result on result.id = unit.result_id
    where region_id = %(region)s and stage = 'learn'
)
select image.id as image_id, jsonb_strip_nulls(jsonb_build_object(
    'pixels', md5(blob), 'model', learned.digest, 'classes', unlabelled.classes, 'detections', boxes.digest
)) as inputs
from learned
join nearby_image image on blob is not null
cross join lateral (
    select jsonb_agg(class) as classes
    from unnest(replaces) class
    where not exists (select from inspection where image_id = image.id and source_id is not null and class = any(classes))
) unlabelled
cross join lateral (
    select sum(hashtextextended(uid, id)) as digest, bool_or(
        source_id is null and class = any(rejects)
        or labels and class = 'traffic_sign' and (source_id is null or not is_sign_type(label) and label !~ '--')
    ) as to_judge
    from detection
    where image_id = image.id and (
        source_id is not null or result_id = (select result_id from unit where image_id = image.id and stage = 'detect')
    )
) boxes
where unlabelled.classes is not null or to_judge or adds and (
    exists (select from unit where image_id = image.id and stage = 'detect' and result_id is not null)
    or exists (select from inspection where image_id = image.id and source_id is not null)
);

-- boxes --
-- Those of sources and of the stage `detect`. Mapillary's labels stay, since even its vague ones tell a sign's side.
select id, class as name, label, score, box, source_id is not null as is_given,
    source_id is null or not is_sign_type(label) and label !~ '--' as may_label
from detection
where image_id = %(image)s and (
    source_id is not null or result_id = (select result_id from unit where image_id = %(image)s and stage = 'detect')
)
order by uid collate "C";
